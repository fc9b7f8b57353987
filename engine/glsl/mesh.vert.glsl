void main()
{
  /* The cofactor matrix transforms normals under any affine transform, even a singular one. */
  vec3 x = model_view[0].xyz, y = model_view[1].xyz, z = model_view[2].xyz;
  float scale = max(length(x) + length(y) + length(z), 1e-18);
  frag_normal = mat3(cross(y, z), cross(z, x), cross(x, y)) * normal / (scale * scale);
  frag_uv = uv;
  frag_color = vertex_color;
  gl_Position = frame.jittered_projection * (model_view * vec4(position, 1.0));
}
