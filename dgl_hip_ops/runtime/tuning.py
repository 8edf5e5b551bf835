"""Every constant that was chosen for speed, by architecture family.

`measured` values were timed on an NVIDIA H100 or H200, and `reasoned` ones follow from how the hardware works.
Nothing has been timed on AMD, so every value for CDNA and RDNA is reasoned: it is NVIDIA's unless one is given.
"""

import dataclasses
from typing import Any


def measured(nvidia: int, **amd: int) -> Any:
    """A field of the table. `amd` has the values for `cdna` and `rdna`, where they differ.

    It has no default, so that it cannot be read from the class, which would give AMD the values of NVIDIA.
    """
    return dataclasses.field(metadata={"nvidia": nvidia, "cdna": nvidia, "rdna": nvidia, **amd})


reasoned = measured


@dataclasses.dataclass(frozen=True, eq=False)  # so that it is quick to hash
class Tuning:
    """One device's values.

    A name that ends in `block` is in threads, and one that ends in `bits` is a base-2 logarithm.
    """

    block: int = reasoned(256)  # of every kernel that has no line below

    # SpMM. Rows differ in length, and a new block waits for room for all its waves: 256 was up to 45% slower.
    spmm_block: int = measured(64)
    # The entries that a lane loads before it uses any. More hide more latency, but take registers.
    # From 4 to 8 were within 10% of each other on large graphs, and these were best on small ones.
    spmm_copy_in_flight: int = measured(6)
    spmm_in_flight: int = measured(4)
    spmm_argmax_in_flight: int = measured(2)  # the gradient of a max: 4 was 15% slower, and 6 was 45%
    # A copy is so little work that starting a row counts, so a lane takes several batches and a wave several rows.
    # At degree 30, that made width 16 up to 1.9 times as fast. Of the other forms, only wide vectors gained.
    spmm_batches: int = measured(4)
    spmm_batches_from_columns: int = reasoned(4)  # the narrowest that was timed
    # An odd width allows no wide loads, but a lane still takes several values, so that more are in flight.
    # That made width 47 from 1.1 to 1.6 times as fast.
    unaligned_vector: int = measured(4)
    unaligned_from_width: int = measured(17)
    # A weighted sum is bound by its instructions, which wider vectors share among more columns. At degree 6, these
    # made it from 1.7 times (width 100) to 4.6 times (width 47) as fast. So is any sum of short rows.
    wide_vector: int = measured(8)  # in 32-bit values or narrower
    wide_in_flight: int = measured(3)
    wide_copy_below_degree: int = measured(12)  # the mean; at 14, width 47 lost 19%
    # The gradient of a max goes by node, not by edge, above this mean degree: a value then takes two atomics.
    scatter_from_degree: int = measured(96)

    # Sweeps over gathered tables that outgrow the cache. Kernels were up to 1.7 times as fast, and up to 21%
    # slower where the neighbours lay close together anyway.
    sweep_from_bytes: int = measured(40 << 20)
    sweep_bytes: int = measured(512)  # for each entry; each sweep starts every row again, so narrower ones lose
    half_sweep_from_degree: int = measured(96)  # the mean from which half of that repays the starts

    # Splitting long rows. Below these lengths, finding a chunk's row costs more than reducing the chunk.
    gathered_chunk_bits: int = reasoned(7)
    sequential_chunk_bits: int = reasoned(9)
    chunks_a_wave: int = measured(16)  # evens out the load: 4 cost up to 12%, and 64 gained nothing
    split_from_nnz: int = reasoned(1025)  # below it, one lane group is done sooner than a second launch
    merge_run_bits: int = reasoned(7)  # the chunks that one wave merges
    second_merge_from_chunks: int = reasoned(1025)  # below it, a second merge costs more than it saves

    # SDDMM. On a COO all waves have equal work, and the rate of starting blocks is the limit.
    sddmm_block: int = reasoned(128)
    sddmm_in_flight: int = reasoned(4)
    sddmm_row_dot_in_flight: int = reasoned(2)
    # Going row by row halves the gathers but scatters the results. That pays from a cache line a row.
    row_order_from_bytes: int = reasoned(128)
    # A batched product of dgl.sparse moves its batch axis, at the cost of two copies, beyond either of these.
    batch_axis_from_degree: int = measured(24)  # the mean; in place, the product takes a fifth longer
    store_products_up_to: int = reasoned(1 << 22)  # in place, the gradient of its values stores every product

    # Edge softmax. Up to these sizes a thread takes a whole row, which is one launch in place of two or three.
    short_softmax_degree: int = reasoned(32)
    short_softmax_nnz: int = reasoned(1 << 20)

    # Fused messages.
    fused_block: int = reasoned(64)  # as for SpMM
    fused_in_flight: int = measured(4)  # 2 was up to 20% slower
    # For a lane's values. Two vectors a lane made GATConv 1.3 times as fast, and heavier passes up to 30% slower.
    fused_registers: int = measured(88)
    # Narrower values are cheap to store, and faster to write in the order of the edges than row by row.
    fused_store_from_width: int = reasoned(16)
    own_row_sum_from_rows: int = reasoned(1 << 16)  # torch took 150 us for 169,000 rows of 128, and a copy 45
    # A difference is mapped on the nodes in float64: twice the bytes, and on RDNA a fraction of the arithmetic.
    edges_a_double_row: int = reasoned(3, rdna=32)
    typed_rows_an_edge: int = reasoned(2)  # on the edges, a typed product needs a gathered copy beside its result
    # Fusing adds up to a third to a layer's time in Python. With 128 features, the GPU repaid that from these sizes.
    fuse_from_edges: int = measured(1 << 19)
    remember_norm_up_to: int = reasoned(1 << 23)  # edges; beyond them, the GPU's work hides gcn_norm's launches
    fuse_scores_from_edges: int = reasoned(1 << 22)  # where edges have only a score a head: no gain yet at 2.3 million

    # COO to CSR.
    sort_items: int = reasoned(16, cdna=14)  # for each thread; with 14, a third block fits in 64 KiB of shared memory
    sort_digit_bits: int = reasoned(9)  # two passes for 262,144 rows; with more, a digit's runs are too short
    small_sort_size: int = reasoned(1 << 17)  # up to these entries and rows, one launch beats the radix sort's seven
    threads_a_small_sort_block: int = reasoned(2048)  # of those resident: a block for each compute unit

    # Scans and checks.
    threads_a_scan_part: int = reasoned(128)  # of those resident: each block sums the parts before its own
    count_repeats_up_to: int = reasoned(1 << 18)  # on more ids, a hub's atomics would queue for too long
    check_on_host_up_to: int = reasoned(1 << 14)  # edges or nodes; on more, the host takes longer than a wait
    check_csr_at_once_up_to: int = reasoned(1 << 21)  # edges; it takes 16 bytes for each
    expand_repeats_up_to: int = reasoned(1 << 20)  # edges from a frontier; fewer cost less than removing its repeats
    direct_table_slots: int = reasoned(1 << 22)  # clearing these takes about as long as a launch
    divide_items: int = reasoned(4)  # for each thread

    # Typed products. From these sizes on torch's product is faster, with a call for each segment.
    product_worth_a_call: int = reasoned(1 << 27)  # multiplications: they last longer than the call
    matrix_worth_a_copy: int = reasoned(1 << 14)  # values of float32: its rows are then worth gathering first

    # Summing before a dense layer.
    multiplications_a_value: int = reasoned(20)  # in float32, they take as long as moving one value through memory
    attention_launches_spared: int = reasoned(1 << 29)  # in multiplications: some twenty of the shortest kernels
    attention_block: int = reasoned(128)
    attention_share: int = reasoned(16)  # registers for a lane's part of a row: its lanes all repeat a head's softmax
    attention_degree: int = reasoned(256)  # up to it a row is not split, and takes some 50 us
    threads_an_attention_sum: int = reasoned(4)  # of those resident: the gradient's registers let a quarter run
    # The gradient of a product by head is split into parts along its rows. A block takes a part of one head.
    outer_parts: int = reasoned(256)  # over all heads: two blocks for each compute unit
    rows_an_outer_part: int = reasoned(256)  # fewer are done sooner than the launch that sums the parts

    # Padded batches.
    bytes_a_clearing_thread: int = reasoned(512)  # of a whole tensor: with a tenth of it spare, about three stores
    batch_norm_tile_bytes: int = reasoned(128)  # a cache line; wider tiles leave each block more totals to merge
    batch_norm_in_flight: int = reasoned(4)  # loads of 16 bytes for each lane, or twice as many narrower ones
    threads_a_batch_norm_block: int = reasoned(682)  # of those resident: registers let three blocks a unit run at once
    samples_a_merged_part: int = reasoned(4)  # each block merges all parts, which must cost less than its own samples

    # Point clouds.
    knn_queries: int = reasoned(4)  # for each wave: they share its reads of the points
    farthest_points_block: int = reasoned(512)
    grid_from_points: int = reasoned(1 << 12)  # in a cloud; a wave goes through fewer sooner than they are sorted
    spline_values_a_part: int = reasoned(1 << 26)  # 256 MiB of copied rows: far more work than a part's launches
    matching_rounds_a_wait: int = reasoned(4)  # a round with nothing left to match costs less than a wait

    # Sampling.
    weighted_block: int = reasoned(64)
    max_weighted_fanout: int = reasoned(256)  # a wave reads a row once for each wave of picks; beyond, sorting wins
    walk_block: int = reasoned(64)  # a walk is one long chain of loads, so spread them over the compute units
    summed_rows_a_step: int = reasoned(2)  # a step that sums its own row reads it twice; beyond, that is still less
    hop_tile_step: int = reasoned(512)
    threads_a_hop_tile: int = reasoned(64)  # of those resident: a few tiles for each block that can run
    hop_relations_apart: int = reasoned(2)  # beyond it, a hop's structure is views, which cost a third of allocations
    hop_free_positions: int = reasoned(1 << 20)  # 12 MiB and a few microseconds, however few are used
    hop_stored_waste: int = reasoned(4)  # positions for each pick, beyond which picks are drawn again, not stored
    hop_waste: int = reasoned(32)  # positions for each row or pick, beyond which going hop by hop does less work
    compare_each_batch_up_to: int = reasoned(1 << 20)  # GraphBolt's edge types; more would outlast the batch
    room_for_copied_edges: int = reasoned(8)  # times their size must be free to sample a host's edges on the GPU
    shuffle_on_device_from: int = reasoned(1 << 14)  # a loader's ids; NumPy shuffles fewer as quickly
    # Gathering 660,000 rows on the device took torch 0.40 ms up to 1 KiB a row, and our kernel 0.19 ms at 400 bytes.
    own_gather_up_to_bytes: int = measured(768)
    own_gather_from_rows: int = reasoned(1 << 16)  # with fewer, it saves less than its launch costs the host
    sorted_gather_from_bytes: int = reasoned(1 << 24)  # from pinned memory, address order saves page translations

    # Reading the next batch's pinned features.
    read_ahead_from_microseconds: int = reasoned(1000)  # of the program's last step: twice what starting a read costs
    read_ahead_from_bytes: int = reasoned(1 << 26)  # it takes two more waits, and memory for another batch
    background_gather_block: int = reasoned(1024)  # few large blocks leave most compute units to the training step
    # In flight. With half of this a step took 46% longer, and with 8 times this up to 20%: it holds up the sampler.
    background_gather_bytes: int = measured(1 << 17, cdna=1 << 18, rdna=1 << 18)


# On the host, whatever the GPU. The first was measured, and the others are reasoned.
SEND_BY_VALUE_UP_TO_BYTES = 1 << 19  # a pipe took half as long as shared memory, and at 4 MiB twice as long
JOIN_ON_ONE_THREAD_UP_TO = 1 << 18  # edges of a batch; one thread copies these in the time that starting a team takes
SHIFT_TOGETHER_UP_TO = 1 << 11  # ids of a graph; on more, adding to each graph's costs less than repeating its shift
DISK_THREADS = 16  # each has one read in flight, and mostly waits, so they need not match the cores
DISK_WINDOW_BYTES = 1 << 23  # mapping and unmapping it cost as much as a few of its page faults
DISK_READ_WHOLE_FROM_SHARE = 1 / 8  # of a window's pages; if fewer are wanted, the system must not read ahead
HOST_CACHE_WAYS = 16  # two cache lines of keys; in a cache that is half full, under 1% of the sets overflow


def tuning_for(architecture: str) -> Tuning:
    """The values for an architecture such as "gfx942" or "sm_90"."""
    family = "cdna" if architecture.startswith("gfx9") else "rdna" if architecture.startswith("gfx") else "nvidia"
    return Tuning(**{field.name: field.metadata[family] for field in dataclasses.fields(Tuning)})
