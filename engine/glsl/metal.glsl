/* Blender's GLSL for Metal lacks these packing functions. They are written in plain GLSL, so that
 * the tests can run them on other backends. */
#ifdef GPU_METAL

/* 2^112, from the exponent biases of float32 and float16. Values below 2^-14 may flush to 0. */
#define HALF_EXPONENT_SCALE uintBitsToFloat(0x77800000u)

uint pack_uint16_pair(uvec2 words)
{
  return (words.x & 0xffffu) | (words.y << 16u);
}

uint pack_snorm_pair(vec2 pair)
{
  return pack_uint16_pair(uvec2(ivec2(round(clamp(pair, vec2(-1.0), vec2(1.0)) * 32767.0))));
}

uint pack_unorm_pair(vec2 pair)
{
  return pack_uint16_pair(uvec2(round(clamp(pair, vec2(0.0), vec2(1.0)) * 65535.0)));
}

uint pack_half_pair(vec2 pair)
{
  uvec2 magnitudes = (floatBitsToUint(abs(pair) / HALF_EXPONENT_SCALE) + uvec2(0x1000u)) >>
                     uvec2(13u);
  return pack_uint16_pair(magnitudes | ((floatBitsToUint(pair) >> uvec2(16u)) & uvec2(0x8000u)));
}

vec2 unpack_half_pair(uint bits)
{
  uvec2 words = uvec2(bits, bits >> 16u);
  uvec2 signs = (words & uvec2(0x8000u)) << uvec2(16u);
  return uintBitsToFloat(signs | ((words & uvec2(0x7fffu)) << uvec2(13u))) * HALF_EXPONENT_SCALE;
}

#define packSnorm2x16 pack_snorm_pair
#define packUnorm2x16 pack_unorm_pair
#define packHalf2x16 pack_half_pair
#define unpackHalf2x16 unpack_half_pair

#endif
