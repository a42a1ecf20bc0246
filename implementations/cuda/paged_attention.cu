// Attention for a ragged batch over a paged cache.
#include "attention_tile.cuh"

// blockIdx.x counts (tile, kv head). Each sequence gets one spare tile, so its first tile follows
// from its offset alone and the host can size the grid without reading q_offsets.
template <typename T, int kDepth>
__global__ void __launch_bounds__(kThreads)
    paged_attention(View<T, 3> q, View<int, 1> q_offsets, View<T, 4> k_pages, View<T, 4> v_pages,
                    View<int, 2> page_table, View<int, 1> kv_lens, float scale, bool causal,
                    View<T, 3> out) {
  const unsigned page_size = k_pages.size[1], kv_heads = k_pages.size[2];
  const int group = q.size[1] / kv_heads;
  const Index tile = blockIdx.x / kv_heads, kv_head = blockIdx.x % kv_heads;
  const auto first_tile = [&](Index seq) { return Index(q_offsets(seq)) * group / kTile + seq; };

  Index seq = 0;
  for (Index end = kv_lens.size[0]; end - seq > 1;) {
    const Index middle = (seq + end) / 2;
    if (first_tile(middle) <= tile) seq = middle;
    else end = middle;
  }
  const Index first_token = q_offsets(seq);
  const auto cached = [&](const View<T, 4>& pages, unsigned position) {
    return pages.row(page_table(seq, position / page_size), position % page_size, kv_head);
  };

  attend_tile<T, kDepth>(
      {q_offsets(seq + 1) - first_token, kv_lens(seq), q.size[2], group},
      (tile - first_tile(seq)) * kTile, PlainScoring{scale, causal},
      [&](Index token, int head) { return q.row(first_token + token, kv_head * group + head); },
      [&](Index position) { return cached(k_pages, position); },
      [&](Index position) { return cached(v_pages, position); },
      [&](Index token, int head) { return out.row(first_token + token, kv_head * group + head); },
      [](Index, int, float) {});
}
