/* Copies Blender's depth buffer, so that its geometry occludes splats. */
void main()
{
  gl_FragDepth = texelFetch(depth_texture, ivec2(gl_FragCoord.xy), 0).x;
  out_color = vec4(0.0);
}
