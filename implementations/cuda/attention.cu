// Dense attention, plain and masked. Tensors are [batch, heads, length, head_dim].
#include "attention_tile.cuh"

// blockIdx.x counts (batch, kv head, tile), with `tiles` tiles for each kv head.
template <typename T, int kDepth, typename Scoring, typename StoreLse>
__device__ void attend_dense(const View<T, 4>& q, const View<T, 4>& k, const View<T, 4>& v,
                             Scoring scoring, const View<T, 4>& out, unsigned tiles,
                             StoreLse store_lse) {
  const unsigned kv_heads = k.size[1];
  const int group = q.size[1] / kv_heads;
  const Index batch = blockIdx.x / tiles / kv_heads, kv_head = blockIdx.x / tiles % kv_heads;
  // Late tiles see the most keys under a causal mask, so they start first.
  const Index tile = tiles - 1 - blockIdx.x % tiles;

  attend_tile<T, kDepth>(
      {q.size[2], k.size[2], q.size[3], group}, tile * kTile, scoring,
      [&](Index token, int head) { return q.row(batch, kv_head * group + head, token); },
      [&](Index position) { return k.row(batch, kv_head, position); },
      [&](Index position) { return v.row(batch, kv_head, position); },
      [&](Index token, int head) { return out.row(batch, kv_head * group + head, token); },
      [&](Index token, int head, float lse) {
        store_lse(batch, kv_head * group + head, token, lse);
      });
}

template <typename T, int kDepth>
__global__ void __launch_bounds__(kThreads)
    attention(View<T, 4> q, View<T, 4> k, View<T, 4> v, float scale, bool causal, View<T, 4> out,
              unsigned tiles) {
  attend_dense<T, kDepth>(q, k, v, PlainScoring{scale, causal}, out, tiles,
                          [](Index, Index, Index, float) {});
}

template <typename T, int kDepth>
__global__ void __launch_bounds__(kThreads)
    masked_attention(View<T, 4> q, View<T, 4> k, View<T, 4> v, float scale, Mask mask, Index span,
                     float softcap, View<T, 4> out, View<float, 3> lse, unsigned tiles) {
  attend_dense<T, kDepth>(
      q, k, v, MaskedScoring{scale, softcap, mask, span}, out, tiles,
      [&](Index batch, Index head, Index token, float value) { lse(batch, head, token) = value; });
}
