/* Reading a tensor's chunks, whatever its strides. */

/* Whether whole chunks can be read as they lie. */
INLINE bool is_direct(__global const uchar *from, const struct plan *plan)
{
    bool contiguous = plan->ndim == 1 && plan->strides_bytes[0] == plan->unit_bytes;
    return contiguous && (ulong)(from + plan->from_bytes) % 16 == 0;
}

/* The address of a unit of the packed order. `left_in_row` gets how many units the last dimension has from there on. */
INLINE __global const uchar *locate(__global const uchar *from, const struct plan *plan, ulong unit, ulong *left_in_row)
{
    long offset = 0;
    uint last = plan->ndim - 1;
#pragma unroll 1
    for (uint d = last;; d--) {
        ulong above = d ? unit / plan->shape[d] : 0;
        ulong index = unit - above * plan->shape[d];
        offset += (long)index * plan->strides_bytes[d];
        if (d == last)
            *left_in_row = plan->shape[d] - index;
        if (!d)
            return from + plan->from_bytes + offset;
        unit = above;
    }
}

#define READ(type, address) (*(__global const type *)(address))

INLINE uint read_two_halves(__global const uchar *in, long stride)
{
    return READ(ushort, in) | (uint)READ(ushort, in + stride) << 16;
}

INLINE ulong read_unit(__global const uchar *in, uint unit_bytes)
{
    if (unit_bytes == 8)
        return READ(ulong, in);
    if (unit_bytes == 4)
        return READ(uint, in);
    return unit_bytes == 2 ? READ(ushort, in) : READ(uchar, in);
}

/* How many bytes a chunk has. Only the last can be short. */
INLINE uint chunk_bytes(const struct plan *plan, ulong chunk)
{
    return (uint)MIN(plan->first_byte + plan->nbytes - 16 * chunk, 16);
}

/* Read any chunk. A short one is padded with zeros. */
INLINE uint4 gather(__global const uchar *from, const struct plan *plan, ulong chunk)
{
    uint nbytes = chunk_bytes(plan, chunk);
    uint unit_bytes = plan->unit_bytes;
    long stride = plan->strides_bytes[plan->ndim - 1];
    ulong unit = chunk * (16 / unit_bytes);
    ulong left_in_row = 0;
    ulong low = 0, high = 0;
    __global const uchar *in = from;
#pragma unroll 1
    for (uint at = 0; at < nbytes; at += unit_bytes) {
        if (!left_in_row)
            in = locate(from, plan, unit, &left_in_row);

        /* The common cases have all their loads in flight at once. */
        bool in_one_row = at == 0 && nbytes == 16 && left_in_row * unit_bytes >= 16;
        if (unit_bytes == 16)
            return READ(uint4, in);
        if (unit_bytes == 4 && in_one_row)
            return (uint4)(READ(uint, in), READ(uint, in + stride), READ(uint, in + 2 * stride),
                           READ(uint, in + 3 * stride));
        if (unit_bytes == 2 && in_one_row)
            return (uint4)(read_two_halves(in, stride), read_two_halves(in + 2 * stride, stride),
                           read_two_halves(in + 4 * stride, stride), read_two_halves(in + 6 * stride, stride));

        ulong bits = read_unit(in, unit_bytes) << at % 8 * 8;
        low |= at < 8 ? bits : 0;
        high |= at < 8 ? 0 : bits;
        in += stride;
        left_in_row--;
        unit++;
    }
    return (uint4)((uint)low, (uint)(low >> 32), (uint)high, (uint)(high >> 32));
}

/* The chunks from `first` to `end`, as so many groups share them. */
struct share {
    ulong first, end;
    uint group, groups;
};

/* The whole of the plan, shared by all groups. */
INLINE struct share share_of_all(const struct plan *plan)
{
    return (struct share){
        .first = plan->first_byte / 16,
        .end = (plan->first_byte + plan->nbytes + 15) / 16,
        .group = GROUP,
        .groups = GROUPS,
    };
}

/* This group's extent. The last one takes all the rest. */
INLINE struct share share_of_extent(const struct plan *plan)
{
    struct share all = share_of_all(plan);
    ulong first = all.first + (ulong)GROUP * (EXTENT_BYTES / 16);
    return (struct share){
        .first = first, .end = GROUP == GROUPS - 1 ? all.end : first + EXTENT_BYTES / 16, .groups = 1};
}

/* Aligned memory is read in tiles, of which each thread has four chunks in flight. */
#define TILE_CHUNKS (4 * GROUP_THREADS)
#define EACH_TILE(i, share, tiles_end) \
    for (ulong i = share.first + share.group * TILE_CHUNKS + MEMBER; i < tiles_end; i += share.groups * TILE_CHUNKS)

INLINE ulong end_of_whole_tiles(const struct plan *plan, struct share share)
{
    ulong whole_chunks = MIN(share.end, (plan->first_byte + plan->nbytes) / 16) - share.first;
    return share.first + whole_chunks / TILE_CHUNKS * TILE_CHUNKS;
}

/* The rest is read a chunk at a turn. */
#define EACH_TURN(turn, share, walk) \
    for (ulong turn = share.group * GROUP_THREADS + MEMBER; turn < walk.turns; turn += share.groups * GROUP_THREADS)

/* The order in which turns visit the chunks of a share. In a permuted tensor such as channels_last, neighbours in
 * memory are a whole row of the packed order apart. So neighbouring turns go across rows, and then along them. A row
 * has the chunks that begin in it. */
struct walk {
    ulong turns;
    ulong first_row;
    ulong rows_across; /* It is 0 for the packed order. */
    ulong row_chunks;  /* The most that a row has. */
};

INLINE struct walk plan_walk(const struct plan *plan, struct share share)
{
    struct walk walk = {.turns = share.end - share.first};
    if (!plan->row_bytes || 16 * walk.turns < 2 * plan->row_bytes)
        return walk;
    walk.first_row = 16 * share.first / plan->row_bytes;
    ulong rows = 16 * (share.end - 1) / plan->row_bytes + 1 - walk.first_row;
    walk.rows_across = MIN(plan->rows_across, rows);
    walk.row_chunks = (plan->row_bytes + 15) / 16;
    walk.turns = (rows + walk.rows_across - 1) / walk.rows_across * walk.rows_across * walk.row_chunks;
    return walk;
}

/* Returns false if this turn has no chunk. */
INLINE bool find_chunk(const struct plan *plan, struct share share, struct walk walk, ulong turn, ulong *chunk)
{
    *chunk = share.first + turn;
    if (!walk.rows_across)
        return true;
    ulong column = turn / walk.rows_across;
    ulong band = column / walk.row_chunks;
    ulong row = walk.first_row + band * walk.rows_across + (turn - column * walk.rows_across);
    *chunk = (row * plan->row_bytes + 15) / 16 + (column - band * walk.row_chunks);
    return 16 * *chunk < (row + 1) * plan->row_bytes && *chunk >= share.first && *chunk < share.end;
}

/* Copy a share in packed order. `out` is indexed by chunk, and has room for the padding of a short one. */
INLINE void copy_share(__global const uchar *from, __global uint4 *out, const struct plan *plan, struct share share)
{
    if (is_direct(from, plan)) {
        __global const uint4 *in = (__global const uint4 *)(from + plan->from_bytes);
        ulong tiles_end = end_of_whole_tiles(plan, share);
#pragma unroll 1
        EACH_TILE (i, share, tiles_end) {
            uint4 chunks[4];
#pragma unroll
            for (uint k = 0; k < 4; k++)
                chunks[k] = in[i + k * GROUP_THREADS];
#pragma unroll
            for (uint k = 0; k < 4; k++)
                out[i + k * GROUP_THREADS] = chunks[k];
        }
        share.first = tiles_end;
    }
    struct walk walk = plan_walk(plan, share);
#pragma unroll 1
    EACH_TURN (turn, share, walk) {
        ulong chunk;
        if (find_chunk(plan, share, walk, turn, &chunk))
            out[chunk] = gather(from, plan, chunk);
    }
}
