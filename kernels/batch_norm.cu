// Batch normalisation in training over the first `count` rows of (capacity, channels, inner), and its gradient.
// Spare rows are never read, and those of a result are set to zero. Only the device knows `count`.
//
// A sample is a place in a row, with a value for each channel. A block takes a tile of the channels and a part of the
// samples. It is `lanes` wide, with one vector of channels a lane, and `slices` deep: slice s takes the part's samples
// s, s + slices, ... Each direction is two launches. The first stores the totals of each part. In the second, every
// block merges those of its tile in the same order, and writes its part of the result. Deterministic.
//
// Parameters: scalar_t, VEC, IN_FLIGHT, HAS_INNER (whether `inner` is other than 1; VEC is then 1).
constexpr int ALIGN = VEC;
#include "numeric.cuh"
#include "threads.cuh"

constexpr int MAX_LANES = 32;  // so a wave holds whole slices
constexpr int SAMPLES_IN_FLIGHT = sizeof(Loaded) < 16 ? 2 * IN_FLIGHT : IN_FLIGHT;

using Channels = Vec<acc_t>;

struct Batch {
  const scalar_t* values;
  const i64* count;
  i64 capacity, channels, inner;
  i64 lane_bits, tiles, parts;
  acc_t* totals;      // (parts, 2, channels)
  acc_t* statistics;  // (2, channels): the mean and the biased variance
  double eps;
};

// One number for each channel, or none if `data` is null.
struct Parameter {
  void* data;
  i64 stride, is_narrow;  // it holds scalar_t if narrow, and otherwise acc_t

  DEVICE Channels read(u32 first, acc_t absent) const {
    Channels found;
    if (!data) {
      UNROLL for (int i = 0; i < VEC; ++i) found.at[i] = absent;
    } else if (sizeof(scalar_t) == 2 && is_narrow) {
      UNROLL for (int i = 0; i < VEC; ++i) found.at[i] = widen(*at<scalar_t>(first + i));
    } else {
      UNROLL for (int i = 0; i < VEC; ++i) found.at[i] = *at<acc_t>(first + i);
    }
    return found;
  }

  DEVICE void write(u32 first, const Channels& numbers) const {
    if (!data) return;
    UNROLL for (int i = 0; i < VEC; ++i) {
      if (sizeof(scalar_t) == 2 && is_narrow) narrow(numbers.at[i], *at<scalar_t>(first + i));
      else *at<acc_t>(first + i) = numbers.at[i];
    }
  }

  template <class V> DEVICE V* at(u32 channel) const { return in_global_memory((V*)data) + channel * stride; }
};

// The mean and the sum of squared deviations, by Chan's update: sums of squares would cancel under a large mean.
struct Moments {
  Channels first, second;
  acc_t samples;

  DEVICE void add(const Moments& other) {
    const acc_t share = other.samples / greater(samples + other.samples, (acc_t)1), weight = samples * share;
    UNROLL for (int i = 0; i < VEC; ++i) {
      const acc_t step = other.first.at[i] - first.at[i];
      first.at[i] += step * share;
      second.at[i] += (other.samples ? other.second.at[i] : 0) + step * weight * step;
    }
    samples += other.samples;
  }
};

// The sums of the gradient, and of its products with the centred values.
struct Sums {
  Channels first, second;
  acc_t samples;  // only says whether there are any

  DEVICE void add(const Sums& other) {
    UNROLL for (int i = 0; i < VEC; ++i) {
      first.at[i] += other.samples ? other.first.at[i] : 0;
      second.at[i] += other.samples ? other.second.at[i] : 0;
    }
    samples = 1;
  }
};

// The totals of all slices, with the same bits in each. A kernel may call it once.
// It is static, or variants that are simulated in one process would share an array whose size differs.
template <class Totals> static DEVICE Totals across_slices(Totals totals, int lanes) {
  for (int step = lanes; step < WAVE; step *= 2) {
    Totals other;
    other.samples = shuffle_xor(totals.samples, step);
    UNROLL for (int i = 0; i < VEC; ++i) {
      other.first.at[i] = shuffle_xor(totals.first.at[i], step);
      other.second.at[i] = shuffle_xor(totals.second.at[i], step);
    }
    totals.add(other);
  }
  __shared__ Totals of_waves[WAVES][MAX_LANES];
  const int lane = threadIdx.x & (lanes - 1);
  if (lane_id() < lanes) of_waves[wave_id()][lane] = totals;
  __syncthreads();
  totals = of_waves[0][lane];
  _Pragma("unroll 2") for (int wave = 1; wave < WAVES; ++wave) totals.add(of_waves[wave][lane]);
  return totals;
}

struct Range { i64 begin, end; };

// A thread's channels and samples.
struct Place {
  Batch batch;
  int lanes, slices, slice;
  u32 part, channel;  // the first of its vector; a valid one even if `is_idle`
  bool is_idle;       // past the last channel: takes part in merges and nothing else
  i64 real, part_length;

  DEVICE Place(const Batch& of) : batch(of) {
    lanes = 1 << batch.lane_bits, slices = BLOCK >> batch.lane_bits, slice = threadIdx.x >> batch.lane_bits;
    part = blockIdx.x / (u32)batch.tiles;
    channel = ((blockIdx.x - part * (u32)batch.tiles) * lanes + (threadIdx.x & (lanes - 1))) * VEC;
    is_idle = channel >= batch.channels;
    if (is_idle) channel = 0;
    real = lesser(greater(*batch.count, (i64)0), batch.capacity) * batch.inner;
    part_length = quotient(real + batch.parts - 1, batch.parts);
  }

  DEVICE Range real_samples(i64 of_part) const {
    return {lesser(of_part * part_length, real), lesser((of_part + 1) * part_length, real)};
  }

  DEVICE i64 offset(i64 sample) const {
    if (!HAS_INNER) return sample * (u32)batch.channels + channel;
    const i64 row = quotient(sample, batch.inner);
    return sample + (row * (batch.channels - 1) + channel) * batch.inner;
  }

  // One thread for each vector of channels writes what is not per sample.
  DEVICE bool leads_block() const { return !slice && !is_idle; }
  DEVICE bool leads_grid() const { return !part && leads_block(); }

  // Calls `use(item, fetch(item), is_inside)` for this slice's items, with COUNT fetches in flight. A last round
  // repeats the last item and says that it is not inside: a branch around a load would make it wait for the others.
  template <int COUNT, class Fetch, class Use> DEVICE void for_each(Range range, Fetch fetch, Use use) const {
    if (is_idle) return;
    KEEP_ROLLED for (i64 item = range.begin + slice; item < range.end; item += COUNT * slices) {
      const int last = (int)lesser(range.end - 1 - item, (i64)COUNT * BLOCK);
      decltype(fetch(item)) fetched[COUNT];
      UNROLL for (int i = 0; i < COUNT; ++i) fetched[i] = fetch(item + lesser(i * slices, last));
      UNROLL for (int i = 0; i < COUNT; ++i) use(item + i * slices, fetched[i], i * slices <= last);
    }
  }

  // Stores two numbers for each channel, in (2, channels).
  template <class Totals> DEVICE void store_pair(acc_t* pair, const Totals& totals) const {
    *(Channels*)(pair + channel) = totals.first;
    *(Channels*)(pair + batch.channels + channel) = totals.second;
  }

  template <class Totals> DEVICE Totals load_pair(const acc_t* pair) const {
    return {load(pair + channel), load(pair + batch.channels + channel), 0};
  }

  template <class Totals> DEVICE void store_part(const Totals& of_slice) const {
    const Totals totals = across_slices(of_slice, lanes);
    if (leads_block()) store_pair(batch.totals + 2 * batch.channels * part, totals);
  }

  template <class Totals> DEVICE Totals merge_parts() const {
    Totals totals{};
    const auto fetch = [&](i64 number) { return load_pair<Totals>(batch.totals + 2 * batch.channels * number); };
    for_each<IN_FLIGHT>({0, batch.parts}, fetch, [&](i64 number, Totals other, bool) {
      const Range range = real_samples(number);  // empty past the last part
      other.samples = range.end - range.begin;
      totals.add(other);
    });
    return across_slices(totals, lanes);
  }

  DEVICE void clear_spare_samples(scalar_t* out) const {
    if (is_idle) return;
    const i64 end = batch.capacity * batch.inner;
    KEEP_ROLLED for (i64 sample = real + part * slices + slice; sample < end; sample += batch.parts * slices) {
      store_scalars(out + offset(sample), Channels{});
    }
  }

  DEVICE acc_t inverse_deviation(acc_t variance) const { return 1 / sqrt(variance + (acc_t)batch.eps); }
};

struct ForwardArgs {
  Batch batch;
  Parameter running_mean, running_var, weight, bias;
  double momentum;
  scalar_t* out;
};

KERNEL batch_norm_moments(ForwardArgs args) {
  const Place place(args.batch);
  const Range range = place.real_samples(place.part);
  const auto fetch = [&](i64 sample) { return load_scalars(args.batch.values + place.offset(sample)); };
  // A thread counts from its first sample. Its late steps would otherwise be too small to move a large mean.
  Loaded origin{};
  if (range.begin + place.slice < range.end) origin = fetch(range.begin + place.slice);
  Moments moments{};
  place.for_each<SAMPLES_IN_FLIGHT>(range, fetch, [&](i64, Loaded x, bool is_inside) {
    Moments one{{}, {}, (acc_t)is_inside};
    UNROLL for (int i = 0; i < VEC; ++i) one.first.at[i] = x[i] - origin[i];
    moments.add(one);
  });
  UNROLL for (int i = 0; i < VEC; ++i) moments.first.at[i] += origin[i];
  place.store_part(moments);
}

DEVICE void update_running(const Parameter& running, u32 channel, const Channels& latest, acc_t kept, acc_t taken) {
  Channels numbers = running.read(channel, 0);
  UNROLL for (int i = 0; i < VEC; ++i) numbers.at[i] = kept * numbers.at[i] + taken * latest.at[i];
  running.write(channel, numbers);
}

KERNEL batch_norm_apply(ForwardArgs args) {
  const Place place(args.batch);
  Channels scale = args.weight.read(place.channel, 1);
  const Channels bias = args.bias.read(place.channel, 0);
  Moments moments = place.merge_parts<Moments>();
  Channels &mean = moments.first, &variance = moments.second;
  UNROLL for (int i = 0; i < VEC; ++i) {
    variance.at[i] /= (acc_t)place.real;
    scale.at[i] *= place.inverse_deviation(variance.at[i]);
  }
  if (place.leads_grid()) {
    const acc_t momentum = args.momentum, unbiased = (acc_t)place.real / (acc_t)(place.real - 1);
    place.store_pair(args.batch.statistics, moments);
    update_running(args.running_mean, place.channel, mean, 1 - momentum, momentum);
    update_running(args.running_var, place.channel, variance, 1 - momentum, momentum * unbiased);
  }
  const auto fetch = [&](i64 sample) { return load_scalars(args.batch.values + place.offset(sample)); };
  place.for_each<SAMPLES_IN_FLIGHT>(place.real_samples(place.part), fetch, [&](i64 sample, Loaded x, bool is_inside) {
    Channels result;
    UNROLL for (int i = 0; i < VEC; ++i) result.at[i] = (x[i] - mean.at[i]) * scale.at[i] + bias.at[i];
    if (is_inside) store_scalars(args.out + place.offset(sample), result);
  });
  place.clear_spare_samples(args.out);
}

struct Incoming { Loaded value, gradient; };

struct BackwardArgs {
  Batch batch;
  const scalar_t* gradient;
  Parameter weight, weight_gradient, bias_gradient;
  scalar_t* out;  // the gradient of the values. If it is null, the second launch needs only the first part's blocks.
};

template <class Use> DEVICE void for_each_incoming(const BackwardArgs& args, const Place& place, Use use) {
  const auto fetch = [&](i64 sample) {
    const i64 at = place.offset(sample);
    return Incoming{load_scalars(args.batch.values + at), load_scalars(args.gradient + at)};
  };
  place.for_each<SAMPLES_IN_FLIGHT / 2>(place.real_samples(place.part), fetch, use);
}

KERNEL batch_norm_sums(BackwardArgs args) {
  const Place place(args.batch);
  const Channels mean = load(args.batch.statistics + place.channel);
  Sums sums{};
  for_each_incoming(args, place, [&](i64, Incoming x, bool is_inside) {
    Sums one{{}, {}, (acc_t)is_inside};
    UNROLL for (int i = 0; i < VEC; ++i) {
      one.first.at[i] = x.gradient[i];
      one.second.at[i] = x.gradient[i] * (x.value[i] - mean.at[i]);
    }
    sums.add(one);
  });
  place.store_part(sums);
}

KERNEL batch_norm_gradient(BackwardArgs args) {
  const Place place(args.batch);
  const Moments statistics = place.load_pair<Moments>(args.batch.statistics);
  Channels scale = args.weight.read(place.channel, 1), weight_gradient, shift, slope;
  const Sums sums = place.merge_parts<Sums>();
  UNROLL for (int i = 0; i < VEC; ++i) {
    const acc_t inverse = place.inverse_deviation(statistics.second.at[i]);
    scale.at[i] *= inverse;
    weight_gradient.at[i] = sums.second.at[i] * inverse;
    shift.at[i] = sums.first.at[i] / (acc_t)place.real;
    slope.at[i] = weight_gradient.at[i] / (acc_t)place.real * inverse;
  }
  if (place.leads_grid()) {
    args.weight_gradient.write(place.channel, weight_gradient);
    args.bias_gradient.write(place.channel, sums.first);
  }
  if (!args.out) return;
  for_each_incoming(args, place, [&](i64 sample, Incoming x, bool is_inside) {
    Channels result;
    UNROLL for (int i = 0; i < VEC; ++i) {
      const acc_t centred = x.value[i] - statistics.first.at[i];
      result.at[i] = (x.gradient[i] - shift.at[i] - centred * slope.at[i]) * scale.at[i];
    }
    if (is_inside) store_scalars(args.out + place.offset(sample), result);
  });
  place.clear_spare_samples(args.out);
}
