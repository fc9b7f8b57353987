/* Converts one blended pass to premultiplied linear RGBA, weighted for additive accumulation. */

#define MAX_OVERDRAW 1000.0
#define VIEWPORT_GRAY 0.24
#define OVERLAY_GAMMA 2.2

/* Maps `value` in [0, 1] through blue, green, yellow, red and white. */
vec3 evaluate_heatmap(float value)
{
  float t = 4.0 * clamp(value, 0.0, 1.0);
  vec3 rgb = mix(vec3(0.1, 0.15, 0.7), vec3(0.1, 0.7, 0.4), clamp(t, 0.0, 1.0));
  rgb = mix(rgb, vec3(0.95, 0.9, 0.1), clamp(t - 1.0, 0.0, 1.0));
  rgb = mix(rgb, vec3(0.9, 0.1, 0.05), clamp(t - 2.0, 0.0, 1.0));
  return mix(rgb, vec3(1.0), clamp(t - 3.0, 0.0, 1.0));
}

void main()
{
  ivec2 pixel = ivec2(gl_FragCoord.xy);
  vec4 blended = texelFetch(color_texture, pixel, 0);
  vec4 aux = texelFetch(aux_texture, min(pixel, textureSize(aux_texture, 0) - 1), 0);
  blended.a -= aux.y;

  int mode = int(frame.display_mode);
  if (mode == MODE_ALPHA) {
    blended = vec4(vec3(aux.a), 1.0);
  }
  else if (mode == MODE_DEPTH) {
    float depth = aux.x / max(aux.a, 1e-6);
    float fraction = (depth - frame.depth_range.x) / (frame.depth_range.y - frame.depth_range.x);
    blended = vec4(vec3(mix(1.0, 0.1, clamp(fraction, 0.0, 1.0)) * aux.a), 1.0);
  }
  else if (mode == MODE_OVERDRAW) {
    blended = vec4(aux.z > 0.0 ? evaluate_heatmap(log(aux.z) / log(MAX_OVERDRAW)) : vec3(0.0), 1.0);
  }

  /* Decode the straight colour: decoding the premultiplied colour would darken the edges. */
  float alpha = clamp(blended.a, 0.0, 1.0);
  vec3 linear_rgb = alpha > 1e-4 ? decode_srgb(blended.rgb / alpha) * alpha : vec3(0.0);
  if (frame.output_options.y > 0.0) {
    /* Blender blends its overlays at gamma 2.2. Over the default viewport grey, this colour and
     * alpha then give the same result as blending in sRGB. */
    vec3 background = vec3((1.0 - alpha) * VIEWPORT_GRAY);
    vec3 srgb = clamp(blended.rgb + background, background, vec3(1.0));
    linear_rgb = pow(srgb, vec3(OVERLAY_GAMMA)) - pow(background, vec3(OVERLAY_GAMMA));
    alpha = 1.0 - pow(1.0 - alpha, OVERLAY_GAMMA);
  }
  out_color = vec4((frame.to_working_space * vec4(linear_rgb, 0.0)).rgb, alpha) * frame.pass_weight;
}
