/* ndc_rectangle: the region's centre (xy) and half size (zw), in the viewport's NDC. */
void main()
{
  frag_uv = 0.5 * corner + 0.5;
  gl_Position = vec4(ndc_rectangle.xy + corner * ndc_rectangle.zw, 0.0, 1.0);
}
