/* Clears the overlay pixels that are behind splats. The depth test selects those pixels. */
void main()
{
  ivec2 pixel = ivec2(frag_uv * vec2(textureSize(color_texture, 0)));
  /* Blender's viewport background is also an overlay, and must remain where it is visible. */
  if (texelFetch(aux_texture, pixel, 0).a < 0.5 || texelFetch(color_texture, pixel, 0).a < 0.995) {
    discard;
    return;
  }
  out_color = vec4(0.0);
  gl_FragDepth = texelFetch(depth_texture, pixel, 0).y;
}
