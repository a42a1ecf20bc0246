// Tiled attention with an online softmax, shared by the dense, masked and paged kernels.
//
// A block of four warps computes kTile query rows by kDepth output columns. The query heads that
// share a kv head are fused, so row r is token r / group. A head wider than kDepth is walked in
// slices for the scores, and each slice of the output has a block of its own (blockIdx.y).
#pragma once
#include "attention_scoring.cuh"
#include "tile_products.cuh"

constexpr int kThreads = kTile / kWarpRows * kWarp;

// One sequence and one kv head.
struct Extent {
  Index q_len, kv_len, head_dim;
  int group;
};

// Columns from `first_column` on of the rows `row_at(0 .. count - 1)`. The rest is zeros: stale
// memory could hold a NaN, which a weight of 0 would not stop.
template <typename T, int kDepth, typename RowAt>
__device__ void load_tile(TileRow<T, kDepth>* tile, RowAt row_at, Index count, Index first_column) {
  constexpr int kLanes = kDepth / kPackWidth<T>, kRowsAtOnce = kThreads / kLanes;
  constexpr int kInFlight = 4;
  const int column = threadIdx.x % kLanes * kPackWidth<T>;
#pragma unroll 1
  for (int first = threadIdx.x / kLanes; first < kTile; first += kInFlight * kRowsAtOnce) {
    uint4 packs[kInFlight] = {};
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      const int row = first + i * kRowsAtOnce;
      if (row < count) packs[i] = row_at(row).load(first_column + column, 0.0f).bits;
    }
#pragma unroll
    for (int i = 0; i < kInFlight; ++i)
      *reinterpret_cast<uint4*>(&tile[first + i * kRowsAtOnce][column]) = packs[i];
  }
}

// The running softmax of the two rows of which a lane holds a part.
struct RunningSoftmax {
  float maximum[2] = {NEG_INF, NEG_INF};
  float sum[2] = {};  // Over this lane's columns only.

  // Turns the raw scores of keys `begin` to `end - 1` into weights, and the others into zeros.
  // Rescales `total` to the new maximum.
  template <typename Scoring, int kFragments>
  __device__ void step(int half, float (&scores)[kTile / 8][4], Scoring scoring, int begin, int end,
                       float (&total)[kFragments][4]) {
    float new_max = maximum[half];
#pragma unroll
    for (int c = 0; c < kTile / 4; ++c) {
      float& score = scores[c / 2][2 * half + c % 2];
      const int key = c / 2 * 8 + threadIdx.x % 4 * 2 + c % 2;
      const bool visible = (!Scoring::kWindowed || begin <= key) && key < end;
      score = visible ? scoring.logit(score) : NEG_INF;
      new_max = fmaxf(new_max, score);
    }
    new_max = warp_reduce<Max, 4>(new_max);
    const float shift = shift_for(new_max), rescale = __expf(maximum[half] - shift);
    maximum[half] = new_max;
    sum[half] *= rescale;
#pragma unroll
    for (int c = 0; c < kTile / 4; ++c) {
      float& score = scores[c / 2][2 * half + c % 2];
      sum[half] += score = __expf(score - shift);
    }
#pragma unroll
    for (int c = 0; c < 2 * kFragments; ++c) total[c / 2][2 * half + c % 2] *= rescale;
  }
};

// `query` and `output` map (token, head within the group) to a Row; `key` and `value` map a position.
// `store_lse` takes a token, such a head, and their log-sum-exp.
template <typename T, int kDepth, typename Scoring, typename Query, typename Key, typename Value,
          typename Output, typename StoreLse>
__device__ void attend_tile(Extent extent, Index first_row, Scoring scoring, Query query, Key key,
                            Value value, Output output, StoreLse store_lse) {
  __shared__ __align__(16) TileRow<T, kDepth> queries[kTile], keys_or_values[kTile];
  const Index rows = min(Index(kTile), extent.q_len * extent.group - first_row);
  if (rows <= 0) return;

  const Index first_token = first_row / extent.group, first_column = Index(blockIdx.y) * kDepth;
  const int first_head = first_row % extent.group;
  const auto token_of = [&](int row) { return first_token + (first_head + row) / extent.group; };
  const auto head_of = [&](int row) { return (first_head + row) % extent.group; };
  const auto query_at = [&](int row) { return query(token_of(row), head_of(row)); };
  // Masks are aligned bottom-right.
  const auto position_of = [&](int row) { return token_of(row) + extent.kv_len - extent.q_len; };
  const auto begin_of = [&](int row) { return scoring.first_key(position_of(row)); };
  const auto end_of = [&](int row) {
    return scoring.causal ? position_of(row) + 1 : extent.kv_len;
  };

  const int warp_row = threadIdx.x / kWarp * kWarpRows, lane = threadIdx.x % kWarp;
  const int own_rows[2] = {warp_row + lane / 4, warp_row + lane / 4 + 8};
  const Index begin[2] = {begin_of(own_rows[0]), begin_of(own_rows[1])};
  const Index end[2] = {end_of(own_rows[0]), end_of(own_rows[1])};
  // Keys that no row sees are skipped.
  const Index key_begin = begin_of(0), key_end = end_of(rows - 1);

  RunningSoftmax softmax;
  float total[kDepth / 8][4] = {};
  for (Index first_key = key_begin; first_key < key_end; first_key += kTile) {
    const Index keys = key_end - first_key;
    const auto key_at = [&](int row) { return key(first_key + row); };
    const auto value_at = [&](int row) { return value(first_key + row); };
    const auto in_tile = [&](Index at) { return max(Index(0), min(Index(kTile), at - first_key)); };

    float scores[kTile / 8][4] = {};
    for (Index d = 0; d < extent.head_dim; d += kDepth) {
      if (first_key == key_begin || extent.head_dim > kDepth)
        load_tile<T, kDepth>(queries, query_at, rows, d);
      load_tile<T, kDepth>(keys_or_values, key_at, keys, d);
      __syncthreads();
      add_scores<T, kDepth>(scores, queries + warp_row, keys_or_values);
      __syncthreads();
    }
    load_tile<T, kDepth>(keys_or_values, value_at, keys, first_column);
#pragma unroll
    for (int half = 0; half < 2; ++half)
      softmax.step(half, scores, scoring, in_tile(begin[half]), in_tile(end[half]), total);
    __syncthreads();
    add_weighted_values<T, kDepth>(total, scores, keys_or_values);
    __syncthreads();
  }

#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const float sum = warp_reduce<Sum, 4>(softmax.sum[half]);
    const float reciprocal = end[half] > 0 ? 1.0f / sum : 0.0f;  // No key gives zeros.
    if (own_rows[half] >= rows) continue;
    const Index token = token_of(own_rows[half]);
    const int head = head_of(own_rows[half]);
    // Four lanes, and the block of each slice, hold the same sum.
    if (lane % 4 == 0 && blockIdx.y == 0) store_lse(token, head, softmax.maximum[half] + logf(sum));
    const Row<T> target = output(token, head);
#pragma unroll
    for (int c = 0; c < kDepth / 4; ++c) {
      const Index column = first_column + c / 2 * 8 + lane % 4 * 2 + c % 2;
      if (column < target.size)
        target.data[column * target.stride] = T(total[c / 2][2 * half + c % 2] * reciprocal);
    }
  }
}
