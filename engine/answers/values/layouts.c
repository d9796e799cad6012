#include "answers/values/layouts.h"

#define SMALLEST_HEAD 4
#define LARGEST_HEAD 512
#define MOST_PARTS 8         /* Of a fused tensor. */
#define MOST_REPEATS 64      /* Of a head. */
#define NARROWEST_SUBSET 8   /* A narrower row could match by chance. */
#define MOST_ROW_PAIRS 65536 /* That are compared to pick rows. */
#define SAMPLES 256
#define ROW_SAMPLES 24
#define GOOD_ENOUGH 0.05
#define CLEARLY_BETTER 0.7
#define FAR_BETTER 0.25

struct search {
    const struct rd_operands *operands;
    struct rd_layout_choice choice;
    struct rd_layout_match *best;
    struct rd_layout_match tried;
};

/* Sampling */

struct distance {
    float apart, size;
};

static void add_element(struct distance *distance, const struct search *s, uint32_t row, uint32_t column)
{
    float a = s->operands->values[0][rd_layout_offset(&s->tried, 0, row, column)];
    float b = s->operands->values[1][rd_layout_offset(&s->tried, 1, row, column)] / s->operands->scale;
    if (!isfinite(a) || !isfinite(b) || rd_are_void(a, b))
        return;
    distance->apart += fabsf(a - b);
    distance->size += rd_max(fabsf(a), fabsf(b));
}

static double score_of(struct distance distance)
{
    return distance.size > 0 && isfinite(distance.apart) ? distance.apart / distance.size : 1;
}

/* The multiples of an irrational number spread evenly, whatever the period of the heads. */
static uint32_t spread(uint32_t number, uint32_t fraction, uint32_t count)
{
    return (uint32_t)((uint64_t)(uint32_t)((number + 1) * fraction) * count >> 32);
}

static double sample(const struct search *s)
{
    if (!s->operands->values[0])
        return 1;
    struct distance distance = {};
    for (uint32_t i = 0; i < SAMPLES; i++) {
        add_element(&distance, s, spread(i, 0x6a09e667, s->tried.rows), spread(i, 0x9e3779b9, s->tried.columns.count));
        bool is_hopeless =
            (i == 7 && distance.apart > 0.85f * distance.size) || (i == 31 && distance.apart > 0.7f * distance.size);
        if (is_hopeless)
            break;
    }
    return score_of(distance);
}

/* Interleaving and repeating heads leave the first and the last column in their places. */
static bool outer_columns_agree(const struct search *s)
{
    struct distance distance = {};
    for (uint32_t i = 0; s->operands->values[0] && i < rd_min(s->tried.rows, 16); i++) {
        uint32_t row = s->tried.rows <= 16 ? i : spread(i, 0x6a09e667, s->tried.rows);
        add_element(&distance, s, row, 0);
        add_element(&distance, s, row, s->tried.columns.count - 1);
    }
    return s->tried.rows < 4 || distance.apart <= RD_ALIKE * distance.size;
}

static void try_layout(struct search *s)
{
    enum rd_orientation wanted = s->choice.columns ? s->choice.columns->orientation : RD_EITHER_WAY;
    if (wanted && (wanted == RD_TRANSPOSED) != (s->tried.views[0].is_transposed != s->tried.views[1].is_transposed))
        return;
    s->tried.score = sample(s);
    /* Another view of the same elements has other samples, and may score better by chance. */
    bool loses_tokens = !isinf(s->best->score) && s->best->views[0].tokens && !s->tried.views[0].tokens &&
                        rd_layout_bits(&s->tried) == rd_layout_bits(s->best);
    double margin = loses_tokens ? FAR_BETTER : CLEARLY_BETTER;
    bool is_better = s->tried.score < RD_ALIKE && s->tried.score < margin * s->best->score;
    if (is_better || isinf(s->best->score))
        *s->best = s->tried;
}

/* Columns */

static bool may_be_head(uint32_t size, uint32_t width)
{
    return width % size == 0 && size % 2 == 0;
}

static void try_interleaving(struct search *s, uint32_t head_size)
{
    for (struct rd_column_map *map = s->tried.columns.maps; map < s->tried.columns.maps + 2; map++) {
        struct rd_column_map before = *map;
        map->head_size = head_size;
        map->is_interleaved = true;
        try_layout(s);
        *map = before;
    }
}

static void try_with_any_heads(struct search *s)
{
    try_layout(s);
    if (s->choice.is_simple || !s->operands->values[0] || s->best->score == 0 || !outer_columns_agree(s))
        return;
    for (uint32_t size = SMALLEST_HEAD; size <= rd_min(s->tried.columns.count, LARGEST_HEAD); size += 2)
        if (may_be_head(size, s->tried.columns.count))
            try_interleaving(s, size);
}

static void try_slice(struct search *s, int wide_side, uint32_t offset)
{
    struct rd_columns *columns = &s->tried.columns;
    columns->maps[wide_side] = (struct rd_column_map){.offset = offset, .block = columns->count};
    try_with_any_heads(s);
}

/* With fewer heads for keys and values, those two are the last parts, and the queries are the rest. */
static void try_slices(struct search *s, int wide_side, uint32_t narrow, uint32_t wide)
{
    if (wide % narrow == 0 && wide / narrow <= MOST_PARTS) {
        for (uint32_t offset = 0; offset < wide; offset += narrow)
            try_slice(s, wide_side, offset);
        return;
    }
    try_slice(s, wide_side, 0);
    try_slice(s, wide_side, wide - narrow);
    if (wide > 2 * narrow)
        try_slice(s, wide_side, wide - 2 * narrow);
}

/* Some models fuse their projections head by head, or column by column. */
static void try_alternating_slices(struct search *s, int wide_side, uint32_t narrow, uint32_t parts)
{
    for (uint32_t block = 1; block <= rd_min(narrow / 2, LARGEST_HEAD);
         block = block == 1 ? SMALLEST_HEAD : block + 2) {
        for (uint32_t part = 0; part < parts && narrow % block == 0; part++) {
            s->tried.columns.maps[wide_side] =
                (struct rd_column_map){.offset = part * block, .block = block, .pitch = parts * block};
            try_layout(s);
        }
    }
}

static void try_repeats(struct search *s, int wide_side, uint32_t narrow, uint32_t repeats)
{
    struct rd_columns *columns = &s->tried.columns;
    columns->count = narrow * repeats;
    columns->maps[wide_side] = (struct rd_column_map){};
    for (uint32_t size = SMALLEST_HEAD; size <= rd_min(narrow, LARGEST_HEAD); size += 2) {
        if (!may_be_head(size, narrow))
            continue;
        columns->maps[!wide_side] = (struct rd_column_map){.head_size = size, .repeats = repeats};
        if (!outer_columns_agree(s))
            return;
        try_layout(s);
        try_interleaving(s, size);
    }
}

/* Returns whether the views' columns are the chosen ones, or else the same but for padding. */
static bool set_plain_columns(struct search *s)
{
    uint32_t widths[] = {s->tried.views[0].width, s->tried.views[1].width};
    uint32_t narrow = rd_min(widths[0], widths[1]), wide = rd_max(widths[0], widths[1]);
    struct rd_columns *columns = &s->tried.columns;
    if (s->choice.columns) {
        *columns = *s->choice.columns;
        return columns->widths[0] == widths[0] && columns->widths[1] == widths[1];
    }
    *columns = (struct rd_columns){.count = narrow, .widths = {widths[0], widths[1]}};
    if (narrow < wide)
        columns->maps[widths[1] == wide].block = narrow;
    return narrow == wide || rd_is_padded(narrow, wide);
}

static void try_columns(struct search *s)
{
    bool fits = set_plain_columns(s);
    const uint32_t *widths = s->tried.columns.widths;
    int wide_side = widths[1] > widths[0];
    uint32_t narrow = widths[!wide_side], wide = widths[wide_side];
    if (s->choice.columns || (s->choice.is_simple && narrow < wide)) {
        if (fits)
            try_layout(s);
        return;
    }
    if (narrow == wide) {
        try_with_any_heads(s);
        return;
    }
    if (narrow < SMALLEST_HEAD || wide / narrow > MOST_REPEATS)
        return;
    /* Repeats come first, since the first slice of a repeated head matches too. */
    if (wide % narrow == 0 && s->operands->values[0]) {
        struct rd_columns plain = s->tried.columns;
        try_repeats(s, wide_side, narrow, wide / narrow);
        s->tried.columns = plain;
    }
    try_slices(s, wide_side, narrow, wide);
    if (wide == 2 * narrow || wide == 3 * narrow)
        try_alternating_slices(s, wide_side, narrow, wide / narrow);
}

/* Rows */

static bool pick_row(struct search *s, uint32_t row)
{
    struct rd_layout_match *layout = &s->tried;
    double least = RD_ALIKE;
    uint32_t nearest = RD_NONE;
    for (uint32_t candidate = 0; candidate < layout->views[layout->longer_side].rows; candidate++) {
        struct distance distance = {};
        layout->picked_rows[row] = candidate;
        for (uint32_t i = 0; i < ROW_SAMPLES; i++)
            add_element(&distance, s, row, spread(i, 0x9e3779b9, layout->columns.count));
        if (score_of(distance) < least) {
            least = score_of(distance);
            nearest = candidate;
        }
    }
    layout->picked_rows[row] = nearest;
    return nearest != RD_NONE;
}

static void try_subsets(struct search *s)
{
    struct rd_layout_match *layout = &s->tried;
    layout->longer_side = layout->views[1].rows > layout->views[0].rows;
    uint32_t all = layout->views[layout->longer_side].rows;
    if (!set_plain_columns(s) || layout->columns.count < NARROWEST_SUBSET)
        return;
    layout->is_subset = true;
    layout->first_row = all - layout->rows;
    try_layout(s);
    layout->first_row = 0;
    try_layout(s);
    layout->has_picked_rows =
        s->operands->values[0] && layout->rows <= RD_MOST_PICKED_ROWS && (uint64_t)layout->rows * all <= MOST_ROW_PAIRS;
    for (uint32_t row = 0; row < layout->rows && layout->has_picked_rows; row++)
        layout->has_picked_rows = pick_row(s, row);
    if (layout->has_picked_rows)
        try_layout(s);
}

/* Views */

static void set_views(struct search *s, const struct rd_matrix_view *a, const struct rd_matrix_view *b)
{
    s->tried.views[0] = *a;
    s->tried.views[1] = *b;
    s->tried.rows = rd_min(a->rows, b->rows);
    s->tried.is_subset = s->tried.has_picked_rows = false;
}

struct view_list {
    struct rd_matrix_view views[RD_MOST_VIEWS];
    size_t count;
};

static void try_equal_rows(struct search *s, const struct view_list *a, const struct view_list *b)
{
    for (const struct rd_matrix_view *x = a->views; x < a->views + a->count; x++) {
        for (const struct rd_matrix_view *y = b->views; y < b->views + b->count; y++) {
            if (x->rows != y->rows)
                continue;
            set_views(s, x, y);
            try_columns(s);
        }
    }
}

static void try_unequal_rows(struct search *s, const struct view_list *a, const struct view_list *b)
{
    for (const struct rd_matrix_view *x = a->views; x < a->views + a->count; x++) {
        for (const struct rd_matrix_view *y = b->views; y < b->views + b->count; y++) {
            bool is_contrived = (x->is_transposed && !x->tokens) || (y->is_transposed && !y->tokens);
            if (x->rows == y->rows || is_contrived)
                continue;
            set_views(s, x, y);
            try_subsets(s);
        }
    }
}

/* Any reshape, with any transpose of one of the two. */
static void try_orders(struct search *s, const struct view_list plain[2])
{
    const struct rd_axes *axes = s->operands->axes;
    uint32_t size = plain[0].views->rows * plain[0].views->width;
    if (size != plain[1].views->rows * plain[1].views->width)
        return;
    uint32_t width = rd_max(plain[0].views->width, plain[1].views->width);
    for (int side = 1; side >= 0; side--) {
        for (uint32_t order = !side; order < rd_order_count(&axes[side]); order++) {
            struct rd_matrix_view views[2];
            views[side] = rd_permuted_view(&axes[side], order, width);
            views[!side] = rd_permuted_view(&axes[!side], 0, width);
            set_views(s, &views[0], &views[1]);
            if (order == 0)
                try_columns(s);
            else if (set_plain_columns(s))
                try_layout(s);
        }
    }
}

void rd_layout_find(struct rd_layout_match *best, const struct rd_operands *operands, struct rd_layout_choice choice)
{
    const struct rd_segment *segment = operands->segment;
    struct search s = {.operands = operands, .choice = choice, .best = best};
    struct view_list by_token[2], plain[2];
    best->score = INFINITY;
    for (int side = 0; side < 2; side++) {
        const struct rd_axes *axes = &operands->axes[side];
        by_token[side].count = rd_token_views(by_token[side].views, axes, operands->grids[side], segment, side);
        plain[side].count = segment->is_whole[side] ? rd_plain_views(plain[side].views, axes) : 0;
    }
    try_equal_rows(&s, &by_token[0], &by_token[1]);
    if (best->score < GOOD_ENOUGH)
        return;
    bool fits_by_token = !isinf(best->score);
    for (int side = 0; side < 2; side++) {
        if (fits_by_token && by_token[!side].views->width >= NARROWEST_SUBSET)
            continue;
        const struct view_list *a = side == 0 ? &by_token[0] : &plain[0], *b = side == 1 ? &by_token[1] : &plain[1];
        try_equal_rows(&s, a, b);
        try_unequal_rows(&s, a, b);
    }
    /* With padding, all the elements of a tensor are more than what the runs have in common. */
    if (plain[0].count && plain[1].count && (segment->is_plain || !fits_by_token)) {
        try_orders(&s, plain);
        try_equal_rows(&s, &plain[0], &plain[1]);
    }
    if (best->score >= GOOD_ENOUGH && !(by_token[0].count && by_token[1].count))
        try_unequal_rows(&s, &plain[0], &plain[1]);
}

uint32_t rd_layout_bits(const struct rd_layout_match *layout)
{
    const struct rd_columns *columns = &layout->columns;
    uint32_t bits = 0;
    if (layout->views[0].is_transposed != layout->views[1].is_transposed)
        bits |= RD_LAYOUT_TRANSPOSED;
    if (rd_columns_are_part(columns, 0) || rd_columns_are_part(columns, 1))
        bits |= RD_LAYOUT_SLICE;
    else if (columns->maps[0].block || columns->maps[1].block)
        bits |= RD_LAYOUT_PADDED;
    if (rd_columns_are_interleaved(columns))
        bits |= RD_LAYOUT_INTERLEAVED;
    if (columns->maps[0].repeats > 1 || columns->maps[1].repeats > 1)
        bits |= RD_LAYOUT_REPEATED;
    if (layout->is_subset)
        bits |= RD_LAYOUT_ROWS;
    return bits;
}
