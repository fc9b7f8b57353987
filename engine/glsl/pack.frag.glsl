/* Packs float32 arrays into the pool texture, one 16-byte texel per fragment. A splat's texels:
 *   0       mean and opacity, as float32
 *   1       quaternion (xyzw) and log2 scales, 16 bits each
 *   2...    SH coefficients, as float16
 * pack_layout: texel offset, splat count, texels per splat, SH values per splat. */

#define READ_FLOAT(data, i) texelFetch(data, get_texel_coord(i, textureSize(data, 0).x), 0).x
#define READ_VEC3(data, i) vec3(READ_FLOAT(data, i), READ_FLOAT(data, i + 1), READ_FLOAT(data, i + 2))

/* Packs two consecutive SH values. Padding and non-finite values become 0. */
uint pack_sh_pair(int splat, int value_index)
{
  vec2 pair = vec2(0.0);
  for (int component = 0; component < 2; component++) {
    if (value_index + component < pack_layout.w) {
      int index = splat * pack_layout.w + value_index + component;
      float value = READ_FLOAT(sh, index);
      pair[component] = is_finite(vec4(value)) ? clamp(value, -6e4, 6e4) : 0.0;
    }
  }
  return packHalf2x16(pair);
}

void main()
{
  int index = int(gl_FragCoord.y) * pool_width + int(gl_FragCoord.x) - pack_layout.x;
  if (index < 0 || index >= pack_layout.y * pack_layout.z) {
    discard;
    return;
  }
  int splat = index / pack_layout.z;
  int texel_index = index % pack_layout.z;
  if (texel_index >= 2) {
    int value_index = (texel_index - 2) * 8;
    out_texel = uvec4(pack_sh_pair(splat, value_index),
                      pack_sh_pair(splat, value_index + 2),
                      pack_sh_pair(splat, value_index + 4),
                      pack_sh_pair(splat, value_index + 6));
    return;
  }

  vec4 mean_opacity = vec4(READ_VEC3(means, (3 * splat)), READ_FLOAT(opacities, splat));
  vec4 quat = vec4(READ_VEC3(quats, (4 * splat + 1)), READ_FLOAT(quats, (4 * splat)));
  vec3 scale = READ_VEC3(scales, (3 * splat));
  vec3 sh_dc = READ_VEC3(sh, (pack_layout.w * splat));
  if (!is_finite(mean_opacity) || !is_finite(quat) || !is_finite(scale.xyzz) ||
      !is_finite(sh_dc.xyzz))
  {
    out_texel = uvec4(0u); /* Opacity 0. */
  }
  else if (texel_index == 0) {
    out_texel = floatBitsToUint(mean_opacity);
  }
  else {
    float norm = length(quat);
    quat = norm > 1e-18 ? quat / norm : vec4(0.0, 0.0, 0.0, 1.0);
    scale = log2(max(abs(scale), vec3(1e-30))) / LOG_SCALE_RANGE + 0.5;
    out_texel = uvec4(packSnorm2x16(quat.xy),
                      packSnorm2x16(quat.zw),
                      packUnorm2x16(scale.xy),
                      packUnorm2x16(scale.zz));
  }
}
