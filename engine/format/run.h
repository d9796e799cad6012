/* The reader's insides: a run's index files, one of them in memory, and the cursor. */
#ifndef RD_RUN_H
#define RD_RUN_H

#include <string.h>

#include "base/table.h"
#include "format/folder.h"
#include "format/index.h"

struct rd_index_file {
    struct rd_index_header header; /* All zero but `number` if it is not valid. */
    struct rd_summary summary;
    uint64_t nbytes;     /* Up to the crash tail, when the run was opened. Cursors read no further. */
    uint64_t seen_bytes; /* The same, before the last refresh. */
    bool damaged;
    const char *foreign; /* Why it does not belong here, or NULL. */
};

#define RD_NO_STEP INT64_MAX

struct rd_attempt {
    uint32_t number;
    size_t first_file, end_file; /* Positions among the rank's files. */
    struct rd_step_range steps;  /* Those of any record or loss. first > last if there are none. */
    uint64_t records, dropped, skipped;
    bool is_cut, is_closed;

    bool is_examined; /* The rest is known. */
    bool trains;      /* It has a training record after step 0. */
    int64_t first_training_step, first_step_of_any_phase;
};

struct rd_rank {
    uint32_t number;
    bool live;
    struct rd_index_file *files;
    size_t file_count;
    struct rd_attempt *attempts;
    size_t attempt_count;
    uint64_t evicted_segments, evicted_indexes;
    uint32_t missing_files;     /* Gaps in the numbers that no eviction explains. */
    struct rd_numbers segments; /* The sealed ones. */
    uint32_t unindexed_segment; /* The last one that no index file accounts for, or 0. */
    bool lacks_segment;
    uint64_t folder_stamp, file_stamp; /* Of its folder and its last index file, when they were scanned. */
};

struct rd_run {
    char *path;
    int fd;
    struct rd_rank *ranks;
    size_t rank_count;
    struct rd_status status;
    struct rd_filter counted; /* It has only the choice of attempts whose gaps the status counts. */
    uint64_t folder_stamp;
    struct rd_outlines *outlines; /* Or NULL. See outline.c. */
};

/* Open a run whose status counts the gaps of the attempts that the filter names, if it names any. */
int rd_run_open_for(struct rd_run **run, const char *path, const struct rd_filter *filter, struct rd_error *err);
/* Open one rank alone, whose lock the caller holds. */
int rd_run_open_rank(struct rd_run **run, const char *path, uint32_t rank, struct rd_error *err);
/* Bring a run up to date for one more question, which costs little unless its files have changed. It keeps outlines
 * from then on. It must have no open cursor, and stays as it was after a failure. */
int rd_run_renew(struct rd_run **run, struct rd_error *err);
/* The position of the first rank whose number is at least this. */
size_t rd_run_find_rank(const struct rd_run *run, uint32_t number);
/* The run's rank of this number, or NULL. */
struct rd_rank *rd_rank_numbered(const struct rd_run *run, uint32_t number);
/* List a rank's index files, and read their ends. */
int rd_rank_scan(struct rd_run *run, struct rd_rank *rank, bool locked_by_caller, struct rd_error *err);
void rd_run_mark_damaged(struct rd_run *run, struct rd_index_file *file);
/* Whether the quota has removed a file. For a live rank this looks at the index again. */
bool rd_run_evicted(struct rd_run *run, struct rd_rank *rank, enum rd_file_type type, uint32_t number);

/* Treat a file as one from elsewhere. */
void rd_index_set_aside(struct rd_index_file *file, const char *reason);
/* Set aside the index files that cannot follow those before them. */
void rd_rank_check_headers(struct rd_rank *rank);
/* Returns `last_on_disk` if an index file should name that segment and none does, and otherwise 0. */
uint32_t rd_rank_unindexed_segment(const struct rd_rank *rank, uint32_t last_on_disk);

/* An index file in memory. */
struct rd_index {
    struct rd_index_file file;
    unsigned char *bytes;
    uint64_t start;  /* Where those are in the file. */
    bool is_excerpt; /* It has only some frames, and borrows all the file's definitions from an outline. */
    struct rd_entry *frames;
    size_t frame_count;
    uint64_t committed_bytes;  /* Payload that is named before this offset is durable. */
    struct rd_tap_entry *taps; /* Those that rd_index_define has been given. */
    size_t tap_count, tap_capacity;
    uint32_t *tap_places; /* By id: 1 + the tap's position, or 0. A file may have only a few of a million ids. */
    size_t tap_place_count;
    const char **attributes;
    size_t attribute_count;
};

/* Read a file's header and end entry only. If it has none, read it all. */
int rd_index_peek(struct rd_run *run, uint32_t rank, uint32_t number, struct rd_index_file *file, struct rd_error *err);
/* Read at most `limit_bytes` of a file. */
int rd_index_load(struct rd_run *run, uint32_t rank, uint32_t number, uint64_t limit_bytes, struct rd_index *index,
                  struct rd_error *err);
/* Take in a tap or attributes entry, and refuse one that must be understood. Other entries are left alone. */
int rd_index_define(struct rd_index *index, struct rd_entry entry, struct rd_error *err);
/* Who wrote a rank's latest attempt. It is all zeros if the index does not say. */
struct rd_writer_entry rd_rank_writer(struct rd_run *run, const struct rd_rank *rank);
void rd_index_free(struct rd_index *index);
/* Load one of a run's files as the run saw it. Returns 0 if it is gone or has no header, and 1 otherwise. */
int rd_run_load(struct rd_run *run, struct rd_rank *rank, struct rd_index_file *file, struct rd_index *index,
                struct rd_error *err);

static inline const struct rd_tap_entry *rd_index_tap(const struct rd_index *index, uint64_t id)
{
    return id < index->tap_place_count && index->tap_places[id] ? &index->taps[index->tap_places[id] - 1] : NULL;
}

/* A checked copy of a caller's filter, with every range filled in. It has a `glob` if it has any pattern.
 * It borrows the caller's lists of steps and ranks. These still apply when `rank` or the steps are overridden. */
int rd_filter_copy(struct rd_filter *to, const struct rd_filter *from, struct rd_error *err);
/* Free a copy's names, patterns and model. The rest of it stays in force. */
void rd_filter_free(struct rd_filter *filter);
/* A copy for going through a run. It borrows nothing, and its step ranges are sorted and disjoint. */
int rd_filter_open(struct rd_filter *to, const struct rd_filter *from, struct rd_error *err);
void rd_filter_close(struct rd_filter *filter);

/* Whether any of these steps passes a filter from rd_filter_open. */
bool rd_filter_wants_steps(const struct rd_filter *filter, int64_t first, int64_t last);
/* Whether a name matches one of a filter's patterns. */
bool rd_glob_matches(const char *glob, const char *name);
bool rd_filter_wants_tap(const struct rd_filter *filter, const struct rd_tap_entry *tap);
bool rd_filter_wants_rank(const struct rd_filter *filter, uint32_t rank);
bool rd_filter_wants_attempt(const struct rd_filter *filter, uint32_t attempt);
static inline bool rd_filter_wants_phase(const struct rd_filter *filter, uint32_t phase)
{
    return !filter->phases || filter->phases >> phase & 1;
}
/* Whether the filter asks for one attempt or for all, so that nothing counts as replaced. */
static inline bool rd_filter_names_attempts(const struct rd_filter *filter)
{
    return filter->flags & (RD_FILTER_ATTEMPT | RD_FILTER_ALL_ATTEMPTS);
}
/* The same filter for one rank. It borrows all that the other has. */
static inline struct rd_filter rd_filter_on_rank(const struct rd_filter *filter, uint32_t rank)
{
    struct rd_filter narrowed = *filter;
    narrowed.flags |= RD_FILTER_RANK;
    narrowed.rank = rank;
    return narrowed;
}
/* Whether it may leave out some taps or calls of a step. */
static inline bool rd_filter_hides_taps(const struct rd_filter *filter)
{
    return filter->name || filter->glob || filter->exclude_count || filter->model || filter->kinds ||
           filter->flags & (RD_FILTER_SEQ | RD_FILTER_INDEX | RD_FILTER_CALL);
}
/* A filter that has only this one's choice of attempts. */
struct rd_filter rd_filter_attempts_of(const struct rd_filter *filter);
/* The positions in the run, from *first up to *end, of the ranks that may pass. */
void rd_filter_rank_span(const struct rd_filter *filter, const struct rd_run *run, size_t *first, size_t *end);

/* Returns 1 if the run has a record of these kinds and phases, which are bits as in a filter. */
int rd_run_has(struct rd_run *run, uint64_t kinds, uint64_t phases, struct rd_error *err);
/* Returns the phase whose steps are the run's: the first that the filter wants and that has any record. */
int rd_run_main_phase(struct rd_run *run, const struct rd_filter *filter, struct rd_error *err);

/* outline.c */

/* Load the frames that may have a filter's steps. The index borrows its definitions. Returns 0 if the file must be
 * loaded whole instead, as when it is damaged. */
int rd_outline_load(struct rd_run *run, struct rd_rank *rank, struct rd_index_file *file,
                    const struct rd_filter *filter, struct rd_index *index);
/* Have the run keep outlines, or forget those that it has if they have grown large. It must have no open cursor. */
void rd_outlines_keep(struct rd_run *run);
void rd_outlines_free(struct rd_outlines *outlines);

/* attempts.c */

/* Fill rank->attempts from the rank's files. Returns 0 or -ENOMEM. */
int rd_attempts_list(struct rd_rank *rank);

/* The attempt's first step in training, or else in any phase, or else RD_NO_STEP. */
int rd_attempts_find_first_step(struct rd_run *run, const struct rd_rank *rank, struct rd_attempt *attempt,
                                int64_t *step, struct rd_error *err);

/* The gaps of one attempt that lie in steps which later attempts have replaced. */
struct rd_replaced_gaps {
    bool is_cut;
    uint64_t dropped, skipped;
};
int rd_attempts_find_replaced_gaps(struct rd_run *run, struct rd_rank *rank, struct rd_attempt *attempt,
                                   struct rd_replaced_gaps *gaps, struct rd_error *err);

/* The step from which later attempts replace this one, or RD_NO_STEP. It is exact only within `steps`. */
int rd_attempts_find_replacement(struct rd_run *run, struct rd_rank *rank, struct rd_attempt *attempt,
                                 struct rd_step_range steps, int64_t *from_step, struct rd_error *err);

/* All that is replaced in some steps of one rank. Start from all zeros. */
struct rd_replaced {
    int64_t *from_steps; /* By the position of an index file: where later attempts replace its attempt. */

    /* What an attempt dumps before its first step replaces only the records of the same tap and phase. */
    struct rd_table keys;
    uint32_t *latest_spans; /* By key: 1 + the position of its latest span. */
    struct rd_redone_span *spans;
    size_t key_capacity, span_count, span_capacity;
    struct rd_step_range span_steps; /* These hold every span. */
};

int rd_replaced_find(struct rd_replaced *replaced, struct rd_run *run, struct rd_rank *rank, struct rd_step_range steps,
                     struct rd_error *err);
/* Whether a later attempt has dumped this record's tap again, before its own first step. */
bool rd_replaced_by_tap(const struct rd_replaced *replaced, uint32_t attempt, const struct rd_tap_entry *tap,
                        struct rd_entry record);
/* This leaves it ready for use. */
void rd_replaced_free(struct rd_replaced *replaced);

/* The payload of the record that a cursor is at. */
struct rd_payload_reader {
    struct rd_run *run;
    struct rd_rank *rank;
    struct rd_extent *extents; /* In the record's order. */
    size_t extent_count, extent_capacity;
    uint32_t segment; /* The one that `fd` is for; fd is a negative errno if it could not be opened. */
    int fd;
    bool sealed;
    uint64_t sealed_bytes; /* The size of a sealed segment, or UINT64_MAX for one that may still grow. */
    unsigned char *scratch;
    size_t scratch_bytes;
    uint64_t run_bytes; /* How much rd_cursor_read has read in a row, with no large gap, */
    uint64_t run_end;   /* and where in its segment that ended. */
    struct rd_stay {
        const struct rd_rank *rank;
        uint32_t segment;
        uint64_t nbytes;
    } stay;                 /* How much rd_payload_view has given since it came to this segment. */
    struct rd_ahead *ahead; /* Made when rd_payload_view first needs it. */
};

/* Why a record has no payload, by its enum rd_payload. */
extern const char *const rd_payload_reasons[];
/* Open a segment under whichever name it has. Returns a descriptor, or a negative errno. Any thread. */
int rd_segment_find(int run_fd, uint32_t rank, uint32_t segment, bool *sealed);
/* Read an extent and check it. -EBADMSG if it is wrong or cut short. Any thread. */
int rd_extent_read(int fd, const struct rd_extent *extent, void *to);
int rd_fail_checksum(struct rd_error *err, const char *name, int64_t step, const struct rd_extent *extent,
                     const struct rd_name *path);

/* Open a segment. Returns the descriptor, which stays the reader's. */
int rd_payload_open(struct rd_payload_reader *reader, uint32_t segment);
/* Open an extent's segment and read it. With `to` NULL it goes to the scratch buffer. */
int rd_payload_extent(struct rd_payload_reader *reader, const struct rd_extent *extent, void *to);
/* Read and check an extent with read-ahead, for a caller that goes through much of a run in order.
 * *bytes lasts until the next read. */
int rd_payload_view(struct rd_payload_reader *reader, const struct rd_extent *extent, const unsigned char **bytes);
/* Fill `err` for a failure of rd_payload_extent or rd_payload_view. */
int rd_payload_explain(const struct rd_payload_reader *reader, const struct rd_extent *extent, const char *name, int rc,
                       struct rd_error *err);
void rd_payload_close(struct rd_payload_reader *reader);
void rd_payload_free(struct rd_payload_reader *reader);

struct rd_cursor {
    struct rd_record record;
    struct rd_stats stats;
    struct rd_payload_reader payload;
    uint32_t tap_id; /* It means the same throughout an attempt. */
    bool at_record;
    bool voided;         /* Recovery has marked the payload as lost. */
    uint32_t first_file; /* Index files before this number are passed over. */
    bool wants_replaced; /* Give only the records that later attempts have replaced, and without their payload. */

    struct rd_filter filter;
    size_t next_rank, end_rank, next_file;
    struct rd_item *items; /* Entries of this attempt that are loaded and not yet returned, by seq. */
    size_t item_count, item_capacity, next_item;
    uint64_t safe_seq; /* No file still to be loaded has a seq below this. */
    bool is_unsorted;
    struct rd_loaded *loaded;
    struct rd_loaded *spare;     /* The file that was loaded last, once its items are done. A restart may need it. */
    struct rd_replaced replaced; /* Of the rank that the cursor is in. */
    struct rd_histogram histogram;
};

/* Begin again, for other steps. In a run of one rank, the steps that come next then cost no second read of a file. */
void rd_cursor_restart(struct rd_cursor *cursor, struct rd_step_range steps);

/* An event, and where it was found. It lasts until the callback returns. */
struct rd_found_event {
    uint32_t rank;
    const struct rd_index_header *header;
    const struct rd_tap_entry *tap; /* Or NULL. */
    struct rd_event event;
};

/* Nothing counts as replaced if the filter names attempts. */
enum rd_replaced_events { RD_HIDE_REPLACED, RD_SHOW_REPLACED };

/* Call `each` with every event that passes the filter. A non-zero result from it ends the walk, and is returned. */
int rd_run_walk_events(struct rd_run *run, const struct rd_filter *filter, enum rd_replaced_events replaced,
                       int (*each)(const struct rd_found_event *found, void *arg), void *arg, struct rd_error *err);

static inline bool rd_event_evicts_attachment(const struct rd_event *event)
{
    return event->type == RD_EVENT_NOTE && event->file && !strcmp(event->text, RD_EVICTION_TEXT);
}

int rd_run_check_attachments(struct rd_run *run, void (*complain)(const char *message, void *arg), void *arg,
                             struct rd_error *err);

/* Report to `progress`, which may be NULL. Returns -ECANCELED if it says to stop. */
static inline int rd_progress_tell(const struct rd_progress *progress, uint64_t done, uint64_t total,
                                   struct rd_error *err)
{
    if (progress && progress->report(rd_min(done, total), total, progress->arg))
        return rd_fail(err, -ECANCELED, "stopped");
    return 0;
}

#endif
