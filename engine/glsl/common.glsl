/* Scales are stored as 16-bit base-2 logarithms, from 2^-32 to 2^32. */
#define LOG_SCALE_RANGE 64.0
#define BACKGROUND_DEPTH 1e10
#define OUTLINE_SIGMAS 2.0

/* The texel of element `index` in a row-major texture that is `row_length` texels wide. */
ivec2 get_texel_coord(int index, int row_length)
{
  return ivec2(index % row_length, index / row_length);
}

/* Decodes an integer stored in the bits of a float. DENORMAL_BIAS prevents flushing to zero. */
int decode_int(float bits)
{
  return floatBitsToInt(bits) - DENORMAL_BIAS;
}

/* Tests the exponent bits, because compilers that assume finite arithmetic remove isnan(). */
bool is_finite(vec4 values)
{
  return all(notEqual(floatBitsToUint(values) & uvec4(0x7f800000u), uvec4(0x7f800000u)));
}

/* The sRGB transfer function. Its linear segment extends to negative, out-of-gamut values. */
vec3 encode_srgb(vec3 linear_rgb)
{
  vec3 curve = 1.055 * pow(max(linear_rgb, vec3(0.0031308)), vec3(1.0 / 2.4)) - 0.055;
  return mix(linear_rgb * 12.92, curve, step(vec3(0.0031308), linear_rgb));
}

vec3 decode_srgb(vec3 srgb)
{
  vec3 curve = pow((max(srgb, vec3(0.04045)) + 0.055) / 1.055, vec3(2.4));
  return mix(srgb / 12.92, curve, step(vec3(0.04045), srgb));
}
