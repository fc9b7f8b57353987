/* base_color: RGB, and an alpha of 0 for a holdout.
 * shading_flags: has an image, uses the colour attribute, uses alpha clipping, is lit. */

#define AMBIENT 0.3
#define LIGHT_DIRECTION vec3(-0.267, 0.535, 0.802) /* View space: left, up, towards the viewer. */

void main()
{
  vec4 texel = mix(vec4(1.0), texture(base_texture, frag_uv), shading_flags.x);
  if (shading_flags.z > 0.0 && texel.a < 0.5) {
    discard;
    return;
  }
  vec3 albedo = base_color.rgb * texel.rgb * mix(vec3(1.0), frag_color.rgb, shading_flags.y);
  float lambert = abs(dot(frag_normal, LIGHT_DIRECTION)) / max(length(frag_normal), 1e-18);
  vec3 radiance = albedo * mix(1.0, mix(AMBIENT, 1.0, lambert), shading_flags.w);
  out_color = vec4(encode_srgb((frame.from_working_space * vec4(radiance, 0.0)).rgb), 1.0) *
              base_color.a;
}
