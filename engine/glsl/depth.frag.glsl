/* Writes the view-space depth (x) and the depth-buffer value (y). Where the splats' alpha reaches
 * the threshold, the depth is their alpha-weighted mean; elsewhere it is the mesh's. */
void main()
{
  ivec2 pixel = ivec2(gl_FragCoord.xy);
  vec4 aux = texelFetch(aux_texture, pixel, 0);
  float buffer_depth = texelFetch(mesh_depth_texture, pixel, 0).x;
  vec2 z = vec2(frame.projection[2][2], frame.projection[3][2]);
  vec2 w = vec2(frame.projection[2][3], frame.projection[3][3]);
  float ndc_z = 2.0 * buffer_depth - 1.0;
  float depth = buffer_depth < 1.0 ? (z.y - ndc_z * w.y) / (z.x - ndc_z * w.x) : BACKGROUND_DEPTH;
  if (aux.a >= max(frame.output_options.x, MIN_ALPHA)) {
    depth = aux.x / aux.a;
    buffer_depth = min(buffer_depth, 0.5 + 0.5 * (z.y - z.x * depth) / (w.y - w.x * depth));
  }
  out_depths = vec4(depth, buffer_depth, 0.0, 1.0);
}
