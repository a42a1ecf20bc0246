// What attention makes of a raw score, and where a query's keys start. The choice is a type, so
// that plain attention pays nothing for windows and caps.
//
// A query's position counts along the keys. `first_key` never falls as the position rises.
// `logit` ends in a product that cannot fuse with the subtraction of the maximum, so the largest
// weight is exactly 1.
#pragma once
#include "tensor.cuh"

struct PlainScoring {
  static constexpr bool kWindowed = false;
  float scale;
  bool causal;

  __device__ Index first_key(Index position) const { return 0; }
  __device__ float logit(float score) const { return __fmul_rn(score, scale); }
};

// In the order of `_MASKS` in launches.py.
enum class Mask : int { kNone, kCausal, kSliding, kChunked };

struct MaskedScoring {
  static constexpr bool kWindowed = true;
  float scale, softcap;
  Mask mask;
  Index span;
  bool causal = mask != Mask::kNone;

  __device__ Index first_key(Index position) const {
    if (mask == Mask::kSliding) return max(position + 1 - span, Index(0));
    if (mask == Mask::kChunked) return max(position, Index(0)) / span * span;
    return 0;
  }

  __device__ float logit(float score) const {
    return softcap > 0 ? __fmul_rn(tanhf(score * (scale / softcap)), softcap)
                       : __fmul_rn(score, scale);
  }
};
