/* Copies texels from the previous pool texture.
 * copy_range: destination offset, texel count, source offset. */
void main()
{
  int pool_width = textureSize(pool_texture, 0).x;
  int index = int(gl_FragCoord.y) * pool_width + int(gl_FragCoord.x) - copy_range.x;
  if (index < 0 || index >= copy_range.y) {
    discard;
    return;
  }
  out_texel = texelFetch(pool_texture, get_texel_coord(copy_range.z + index, pool_width), 0);
}
