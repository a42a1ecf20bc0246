// One of the GPU's fast functions, applied to each element.

enum Function { exponential, logarithm, sine, cosine, inverse_root, inverse, power, tangent, silu };

__device__ float hardware_tanh(float x) {
  asm("tanh.approx.f32 %0, %0;" : "+f"(x));
  return x;
}

template <Function function>
__global__ void apply(const float* in, float* out, long long n) {
  const long long i = blockIdx.x * 256LL + threadIdx.x;
  if (i >= n) return;
  const float x = in[i];
  if (function == exponential) out[i] = __expf(x);
  if (function == logarithm) out[i] = __logf(x);
  if (function == sine) out[i] = __sinf(x);
  if (function == cosine) out[i] = __cosf(x);
  if (function == inverse_root) out[i] = rsqrtf(x);
  if (function == inverse) out[i] = __fdividef(100.0f, x);
  if (function == power) out[i] = __powf(fabsf(x), 1.5f);
  if (function == tangent) out[i] = hardware_tanh(x);
  if (function == silu) out[i] = x * (0.5f * hardware_tanh(0.5f * x) + 0.5f);
}
