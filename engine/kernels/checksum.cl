/* The checksum of an extent, by one group: XXH3, 64 bits, for inputs of more than 240 bytes.
 *
 * XXH3 has eight lanes, and goes through blocks of 16 stripes of 64 bytes. What a block adds to a lane does not depend
 * on the lane's state. So all blocks are summed at once, and only the scramble between them is serial. */
#define BLOCK_BYTES 1024
#define STRIPE_BYTES 64
#define LANES 8
#define MAX_BLOCKS (EXTENT_BYTES / BLOCK_BYTES + 1) /* The last extent can be a little longer than the others. */

/* The algorithm's constants: its default secret, where each step reads that, and the lanes' first states. */
__constant ulong secret[24] = {0xbe4ba423396cfeb8ul, 0x1cad21f72c81017cul, 0xdb979083e96dd4deul, 0x1f67b3b7a4a44072ul,
                               0x78e5c0cc4ee679cbul, 0x2172ffcc7dd05a82ul, 0x8e2443f7744608b8ul, 0x4c263a81e69035e0ul,
                               0xcb00c391bb52283cul, 0xa32e531b8b65d088ul, 0x4ef90da297486471ul, 0xd8acdea946ef1938ul,
                               0x3f349ce33f76faa8ul, 0x1d4f0bc7c7bbdcf9ul, 0x3159b4cd4be0518aul, 0x647378d9c97e9fc8ul,
                               0xc3ebd33483acc5eaul, 0xeb6313faffa081c5ul, 0x49daf0b751dd0d17ul, 0x9e68d429265516d3ul,
                               0xfca1477d58be162bul, 0xce31d07ad1b8f88ful, 0x280416958f3acb45ul, 0x7e404bbbcafbd7aful};
#define SECRET_OF_SCRAMBLE 128
#define SECRET_OF_LAST_STRIPE 121
#define SECRET_OF_MERGE 11
#define PRIME_32 0x9e3779b1ul
#define PRIME_64 0x9e3779b185ebca87ul
#define PRIME_OF_AVALANCHE 0x165667919e3779f9ul
__constant ulong first_states[LANES] = {0xc2b2ae3dul,         PRIME_64,     0xc2b2ae3d27d4eb4ful, 0x165667b19e3779f9ul,
                                        0x85ebca77c2b2ae63ul, 0x85ebca77ul, 0x27d4eb2f165667c5ul, PRIME_32};

/* The word at an offset that is no multiple of 8. */
INLINE ulong secret_at(uint offset)
{
    return secret[offset / 8] >> offset % 8 * 8 | secret[offset / 8 + 1] << (64 - offset % 8 * 8);
}

INLINE ulong word_at(__global const uchar *bytes)
{
    ulong word = 0;
#pragma unroll
    for (uint i = 0; i < 8; i++)
        word |= (ulong)bytes[i] << 8 * i;
    return word;
}

/* What one stripe adds to a lane. */
INLINE ulong stripe_term(ulong word, ulong neighbour, ulong key)
{
    ulong keyed = word ^ key;
    return (keyed & 0xffffffff) * (keyed >> 32) + neighbour;
}

/* Each thread sums two neighbouring lanes of a block. The extent's last stripe is left out, whole or not. */
INLINE void sum_blocks(__global const uchar *bytes, uint nbytes, __local ulong *sums)
{
    uint stripes = (nbytes - 1) / STRIPE_BYTES;
    uint lane = MEMBER % 4 * 2;
#pragma unroll 1
    for (uint block = MEMBER / 4; 16 * block <= stripes; block += GROUP_THREADS / 4) {
        __global const uint4 *in = (__global const uint4 *)(bytes + block * BLOCK_BYTES + 8 * lane);
        uint count = MIN(stripes - 16 * block, 16);
        ulong even = 0, odd = 0;
#pragma unroll 4
        for (uint stripe = 0; stripe < count; stripe++) {
            uint4 words = in[4 * stripe];
            ulong first = join_words(words.x, words.y);
            ulong second = join_words(words.z, words.w);
            even += stripe_term(first, second, secret[stripe + lane]);
            odd += stripe_term(second, first, secret[stripe + lane + 1]);
        }
        sums[block * LANES + lane] = even;
        sums[block * LANES + lane + 1] = odd;
    }
}

INLINE ulong final_state(__global const uchar *bytes, uint nbytes, __local const ulong *sums, uint lane)
{
    uint whole_blocks = (nbytes - 1) / BLOCK_BYTES;
    ulong key = secret[SECRET_OF_SCRAMBLE / 8 + lane];
    ulong state = first_states[lane];
#pragma unroll 1
    for (uint block = 0; block < whole_blocks; block++) {
        state += sums[block * LANES + lane];
        state = (state ^ state >> 47 ^ key) * PRIME_32;
    }
    __global const uchar *last = bytes + nbytes - STRIPE_BYTES;
    return state + sums[whole_blocks * LANES + lane] +
           stripe_term(word_at(last + 8 * lane), word_at(last + 8 * (lane ^ 1)),
                       secret_at(SECRET_OF_LAST_STRIPE + 8 * lane));
}

INLINE ulong merge_states(__local const ulong *states, uint nbytes)
{
    ulong merged = nbytes * PRIME_64;
#pragma unroll
    for (uint lane = 0; lane < LANES; lane += 2) {
        ulong a = states[lane] ^ secret_at(SECRET_OF_MERGE + 8 * lane);
        ulong b = states[lane + 1] ^ secret_at(SECRET_OF_MERGE + 8 * lane + 8);
        merged += a * b ^ mul_hi(a, b);
    }
    merged = (merged ^ merged >> 37) * PRIME_OF_AVALANCHE;
    return merged ^ merged >> 32;
}
