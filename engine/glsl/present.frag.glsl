void main()
{
  out_color = texelFetch(color_texture, ivec2(frag_uv * vec2(textureSize(color_texture, 0))), 0);
  gl_FragDepth =
      texelFetch(depth_texture, ivec2(frag_uv * vec2(textureSize(depth_texture, 0))), 0).y;
}
