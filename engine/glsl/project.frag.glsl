/* Computes the EWA projection and the SH colour of each splat of a sorted chunk, once for the four
 * vertices of its quad.
 *   out_ellipse   2D mean relative to the region's centre, and the major axis at 1 sigma, in pixels
 *   out_plane     minor / major axis ratio; NDC depth, and its slope per sigma along both axes
 *   out_shading   RGB and holdout as float16; opacity; view-space depth
 * A culled splat is all zeros. InstanceTable.pack_texels() documents the instance texture. */

#define READ_INSTANCE(index, texel) texelFetch(instance_texture, get_texel_coord((index) * 9 + (texel), DATA_TEXTURE_WIDTH), 0)

uvec4 read_pool(int index)
{
  return texelFetch(pool_texture, get_texel_coord(index, textureSize(pool_texture, 0).x), 0);
}

/* Sums eight RGB coefficients (24 float16 in three texels), weighted by the basis values `low` and
 * `high`. Texels from `texel_count` on count as zero. */
vec3 sum_sh_terms(int texel_offset, int texel_count, vec4 low, vec4 high)
{
  uvec4 a = read_pool(texel_offset);
  uvec4 b = texel_count > 1 ? read_pool(texel_offset + 1) : uvec4(0u);
  uvec4 c = texel_count > 2 ? read_pool(texel_offset + 2) : uvec4(0u);
  vec2 ay = unpackHalf2x16(a.y), bx = unpackHalf2x16(b.x);
  vec2 bw = unpackHalf2x16(b.w), cz = unpackHalf2x16(c.z);
  return low.x * vec3(unpackHalf2x16(a.x), ay.x) + low.y * vec3(ay.y, unpackHalf2x16(a.z)) +
         low.z * vec3(unpackHalf2x16(a.w), bx.x) + low.w * vec3(bx.y, unpackHalf2x16(b.y)) +
         high.x * vec3(unpackHalf2x16(b.z), bw.x) + high.y * vec3(bw.y, unpackHalf2x16(c.x)) +
         high.z * vec3(unpackHalf2x16(c.y), cz.x) + high.w * vec3(cz.y, unpackHalf2x16(c.w));
}

/* The sRGB colour for the unit view `direction`, given in the space of the SH coefficients. */
vec3 evaluate_sh(vec3 direction, int texel_offset, int degree)
{
  float x = direction.x, y = direction.y, z = direction.z;
  float xx = x * x, yy = y * y, zz = z * z;
  vec4 basis_0_3 = vec4(SH_C0, vec3(-y, z, -x) * (degree > 0 ? SH_C1 : 0.0));
  vec4 basis_4_7 = vec4(
      SH_C2_0 * x * y, -SH_C2_0 * y * z, SH_C2_1 * (2.0 * zz - xx - yy), -SH_C2_0 * x * z);
  vec3 sum = sum_sh_terms(texel_offset, degree + 1, basis_0_3, degree > 1 ? basis_4_7 : vec4(0.0));
  if (degree > 1) {
    vec3 basis_9_11 = vec3(-SH_C3_0 * y * (3.0 * xx - yy),
                           SH_C3_1 * x * y * z,
                           -SH_C3_2 * y * (4.0 * zz - xx - yy));
    vec4 basis_12_15 = vec4(SH_C3_3 * z * (2.0 * zz - 3.0 * xx - 3.0 * yy),
                            -SH_C3_2 * x * (4.0 * zz - xx - yy),
                            SH_C3_4 * z * (xx - yy),
                            -SH_C3_0 * x * (xx - 3.0 * yy));
    float degree_3_mask = degree > 2 ? 1.0 : 0.0;
    sum += sum_sh_terms(texel_offset + 3,
                        degree > 2 ? 3 : 1,
                        vec4(SH_C2_2 * (xx - yy), basis_9_11 * degree_3_mask),
                        basis_12_15 * degree_3_mask);
  }
  return max(sum + SH_COLOR_OFFSET, vec3(0.0));
}

mat3 convert_quat_to_matrix(vec4 q)
{
  vec3 d = 2.0 * q.xyz;
  return mat3(vec3(1.0 - d.y * q.y - d.z * q.z, d.x * q.y + d.z * q.w, d.x * q.z - d.y * q.w),
              vec3(d.x * q.y - d.z * q.w, 1.0 - d.x * q.x - d.z * q.z, d.y * q.z + d.x * q.w),
              vec3(d.x * q.z + d.y * q.w, d.y * q.z - d.x * q.w, 1.0 - d.x * q.x - d.y * q.y));
}

/* Binary search for the instance that contains the global `splat_index`. */
int find_instance(int splat_index)
{
  int low = 0, high = instance_count - 1;
  while (low < high) {
    int middle = (low + high + 1) / 2;
    if (decode_int(READ_INSTANCE(middle, 8).x) <= splat_index) {
      low = middle;
    }
    else {
      high = middle - 1;
    }
  }
  return low;
}

void main()
{
  out_ellipse = out_plane = out_shading = uvec4(0u);
  ivec2 coord = ivec2(gl_FragCoord.xy);
  if (coord.y * DATA_TEXTURE_WIDTH + coord.x >= splat_count) {
    return;
  }
  int splat_index = decode_int(texelFetch(order_texture, coord, 0).x);
  int instance = find_instance(splat_index);
  vec4 address = READ_INSTANCE(instance, 8);
  int texel_offset = decode_int(address.y) +
                     (splat_index - decode_int(address.x)) * decode_int(address.z);

  vec4 mean_opacity = uintBitsToFloat(read_pool(texel_offset));
  vec4 tint = READ_INSTANCE(instance, 6);
  float opacity = mean_opacity.w * tint.a;
  vec4 row_x = READ_INSTANCE(instance, 0), row_y = READ_INSTANCE(instance, 1),
       row_z = READ_INSTANCE(instance, 2);
  vec4 mean = vec4(mean_opacity.xyz, 1.0);
  vec4 view_mean = vec4(dot(row_x, mean), dot(row_y, mean), dot(row_z, mean), 1.0);
  float depth = -view_mean.z;
  if (!(depth >= frame.clip_range.x && depth <= frame.clip_range.y && opacity >= MIN_ALPHA)) {
    return;
  }

  /* M = model-view * rotation * scale. u and v are the rows of J * M, where J is the Jacobian of
   * the projection, so that the 2D covariance is [u.u, u.v; u.v, v.v]. */
  vec4 options = READ_INSTANCE(instance, 7);
  uvec4 quat_scales = read_pool(texel_offset + 1);
  vec3 log_scale = vec3(unpackUnorm2x16(quat_scales.z), unpackUnorm2x16(quat_scales.w).x);
  vec3 scale = exp2((log_scale - 0.5) * LOG_SCALE_RANGE) * options.x;
  mat3 rotation = convert_quat_to_matrix(
      normalize(vec4(unpackSnorm2x16(quat_scales.x), unpackSnorm2x16(quat_scales.y))));
  vec3 m_z = (row_z.xyz * rotation) * scale;
  vec4 clip_mean = frame.projection * view_mean;
  float is_perspective = -frame.projection[2][3];
  vec2 focal = vec2(frame.projection[0][0], frame.projection[1][1]) * 0.5 * frame.region_size /
               clip_mean.w;
  vec2 slope = is_perspective *
               clamp(view_mean.xy / clip_mean.w, frame.slope_limits.xy, frame.slope_limits.zw);
  vec3 u = focal.x * ((row_x.xyz * rotation) * scale + slope.x * m_z);
  vec3 v = focal.y * ((row_y.xyz * rotation) * scale + slope.y * m_z);

  /* The determinant is |u x v|^2: uu * vv - uv^2 cancels catastrophically for thin splats. */
  vec3 normal = cross(u, v);
  float unblurred_det = dot(normal, normal);
  float uu = dot(u, u), uv = dot(u, v), vv = dot(v, v);
  vec2 defocus = focal * frame.lens.xy * (depth / frame.lens.z - 1.0);
  vec2 blur = LOW_PASS_VARIANCE + defocus * defocus;
  float det = unblurred_det + blur.x * vv + blur.y * uu + blur.x * blur.y;
  /* Defocus preserves a splat's integral. So does the low-pass filter, if antialiased. */
  opacity *= sqrt((options.z > 0.0 ?
                       unblurred_det :
                       unblurred_det + LOW_PASS_VARIANCE * (uu + vv + LOW_PASS_VARIANCE)) /
                  det);

  /* Eigendecomposition of the blurred 2D covariance. */
  float half_gap = 0.5 * (uu + blur.x - vv - blur.y);
  float root = length(vec2(half_gap, uv));
  float major_variance = 0.5 * (uu + blur.x + vv + blur.y) + root;
  vec2 axis = half_gap >= 0.0 ? vec2(half_gap + root, uv) : vec2(uv, root - half_gap);
  axis = (root > 1e-12 ? normalize(axis) : vec2(1.0, 0.0)) * sqrt(major_variance);
  float axis_ratio = sqrt(det) / major_variance;

  /* Frustum culling against the region. */
  vec2 pixel = clip_mean.xy / clip_mean.w * 0.5 * frame.region_size;
  vec2 extent = MAX_EXTENT_SIGMAS * sqrt(vec2(uu, vv) + blur);
  if (!is_finite(vec4(pixel + axis, axis_ratio, opacity)) || opacity < MIN_ALPHA ||
      any(greaterThan(abs(pixel) - extent, 0.5 * frame.region_size)))
  {
    return;
  }

  /* The depth test uses the splat's conditional mean depth at each pixel, which is a plane, so a
   * flat splat intersects a mesh where its surface does. The slope is limited so that the quad
   * stays between the clip planes. */
  float ndc_z = clip_mean.z / clip_mean.w;
  vec2 cov_z = vec2(dot(m_z, u), dot(m_z, v));
  vec2 z_slope = vec2(dot(cov_z, axis), dot(cov_z, vec2(-axis.y, axis.x)) / axis_ratio) /
                 major_variance;
  z_slope *= (frame.projection[2][2] + is_perspective * ndc_z) / clip_mean.w;
  float z_margin = 0.99 * max(1.0 - abs(ndc_z), 0.0);
  z_slope *= min(1.0, z_margin / (MAX_EXTENT_SIGMAS * (abs(z_slope.x) + abs(z_slope.y)) + 1e-30));

  vec3 ray = vec3(view_mean.xy + frame.aperture_offset.xy * (1.0 - depth / frame.lens.z),
                  frame.lens.w - depth);
  ray = vec3(dot(READ_INSTANCE(instance, 3).xyz, ray),
             dot(READ_INSTANCE(instance, 4).xyz, ray),
             dot(READ_INSTANCE(instance, 5).xyz, ray));
  vec3 rgb = evaluate_sh(ray / max(length(ray), 1e-18), texel_offset + 2, int(options.y)) *
             tint.rgb;
  rgb = min(rgb, vec3(1e3)) * (1.0 - options.w);

  out_ellipse = floatBitsToUint(vec4(pixel, axis));
  out_plane = floatBitsToUint(vec4(axis_ratio, ndc_z, z_slope));
  out_shading = uvec4(packHalf2x16(rgb.rg),
                      packHalf2x16(vec2(rgb.b, options.w)),
                      floatBitsToUint(vec2(opacity, depth)));
}
