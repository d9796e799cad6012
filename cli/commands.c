/* The commands, their flags, and their help. */
#include <errno.h>
#include <getopt.h>
#include <locale.h>
#include <stdlib.h>
#include <string.h>

#include "cli.h"

struct flag {
    int letter; /* A command lists its flags by these letters. Only -h and -o are short forms too. */
    const char *name, *value, *help;
};

static const struct flag flags[] = {
    {.letter = 's', .name = "step", .value = "S", .help = "only this step, or these steps: 7 or 5-10"},
    {.letter = 'n', .name = "name", .value = "GLOB", .help = "only names that match, such as 'layers.*.mlp'"},
    {.letter = 'k',
     .name = "kind",
     .value = "KIND",
     .help = "only this kind, such as output or param_grad; may be repeated"},
    {.letter = 'm', .name = "model", .value = "NAME", .help = "only this model"},
    {.letter = 'r', .name = "rank", .value = "N", .help = "only this rank"},
    {.letter = 'a',
     .name = "attempt",
     .value = "N|all",
     .help = "this attempt or all; otherwise a step comes from its latest"},
    {.letter = 'i', .name = "index", .value = "N", .help = "only this position among an op's inputs or outputs"},
    {.letter = 'l', .name = "call", .value = "N", .help = "only the Nth call in the step, from 0"},
    {.letter = 'v', .name = "values", .value = "N", .help = "how many values to print (default 32)"},
    {.letter = 'e', .name = "events", .help = "list events (drops, skips, errors, attachments) instead"},
    {.letter = 'f', .name = "follow", .help = "go on printing until the run's writers have gone"},
    {.letter = 'x', .name = "exact", .help = "any changed bit is a difference; this needs only statistics"},
    {.letter = 'N', .name = "noise", .value = "RUN_C", .help = "judge each record against this healthy run's error"},
    {.letter = 't', .name = "tolerance", .value = "X", .help = "the relative L2 error to allow (default: by dtype)"},
    {.letter = 'M',
     .name = "names",
     .value = "FILE",
     .help = "a JSON object from names in the first run to those in the second"},
    {.letter = 'F', .name = "format", .value = "FORMAT", .help = "npy, safetensors or ascend (required)"},
    {.letter = 'o', .name = "output", .value = "PATH", .help = "where to write, also as -o (required)"},
    {.letter = 'c', .name = "csv", .help = "print CSV"},
    {.letter = 'j', .name = "json", .help = "print JSON, an object a line"},
    {.letter = 'h', .name = "help", .help = "print this"},
};
#define FLAG_COUNT (sizeof(flags) / sizeof(flags[0]))

struct command {
    const char *name, *operands, *letters, *summary;
    int (*run)(struct arguments *args);
};

static const struct command commands[] = {
    {.name = "ls",
     .operands = "RUN",
     .letters = "snkmraejh",
     .summary = "List records, in execution order",
     .run = cli_ls},
    {.name = "show",
     .operands = "RUN NAME",
     .letters = "skmrailvjh",
     .summary = "Print a record's shape, statistics and values (default: its last step)",
     .run = cli_show},
    {.name = "stats",
     .operands = "RUN",
     .letters = "snkmrafcjh",
     .summary = "List each record's statistics",
     .run = cli_stats},
    {.name = "nan",
     .operands = "RUN",
     .letters = "snkmrajh",
     .summary = "Find the first NaN or infinity, and where it arose",
     .run = cli_nan},
    {.name = "diff",
     .operands = "RUN_A RUN_B",
     .letters = "snkmraxNtMjh",
     .summary = "Find where two runs first differ",
     .run = cli_diff},
    {.name = "report",
     .operands = "RUN [RUN_B]",
     .letters = "snkmraxNtMojh",
     .summary = "Write one HTML page on a run, or on how two differ",
     .run = cli_report},
    {.name = "export",
     .operands = "RUN",
     .letters = "snkmraFojh",
     .summary = "Write records as npy files, safetensors files or an Ascend tree",
     .run = cli_export},
    {.name = "import",
     .operands = "ASCEND_DIR",
     .letters = "ojh",
     .summary = "Make a run from an Ascend dump tree",
     .run = cli_import},
    {.name = "verify",
     .operands = "RUN",
     .letters = "jh",
     .summary = "Check every checksum, and say whether anything is missing",
     .run = cli_verify},
    {.name = "recover",
     .operands = "RUN",
     .letters = "jh",
     .summary = "Seal what a crashed writer left",
     .run = cli_recover},
    {.name = "doctor",
     .operands = "DIR",
     .letters = "jh",
     .summary = "Test io_uring, O_DIRECT, memlock, devices and the disk's speed in a folder",
     .run = cli_doctor},
    {.name = "check-config",
     .operands = "FILE",
     .letters = "jh",
     .summary = "Say what a config will dump, or where and why it is invalid",
     .run = cli_check_config},
    {.name = NULL},
};

static void print_overview(FILE *out)
{
    fputs("Usage: ringdump COMMAND ...\n\nRead and check the tensors that a program dumped with ringdump.\n\n", out);
    for (const struct command *c = commands; c->name; c++)
        fprintf(out, "  %-19s %s\n", textf("%s %s", c->name, c->operands).text, c->summary);
    fputs("\n`ringdump COMMAND --help` lists a command's flags; `ringdump --version` prints the version.\n"
          "Exit status: 0 clean; 1 something found; 2 could not run; 3 nothing found, but records are missing.\n",
          out);
}

static bool has_flag(const struct command *command, int letter)
{
    return strchr(command->letters, letter) != NULL;
}

static void print_help(const struct command *command)
{
    printf("Usage: ringdump %s %s [FLAGS]\n\n%s.\n\n", command->name, command->operands, command->summary);
    for (const struct flag *flag = flags; flag < flags + FLAG_COUNT; flag++)
        if (has_flag(command, flag->letter))
            printf("  --%-15s %s\n", textf("%s %s", flag->name, flag->value ? flag->value : "").text, flag->help);
    if (!has_flag(command, 'k'))
        return;
    fputs("\nKinds: ", stdout);
    for (uint32_t kind = 0; rd_kind_name(kind); kind++)
        printf("%s%s", kind ? ", " : "", rd_kind_name(kind));
    puts(".");
}

/* Read a number from 0 to `most`. Returns the rest of the text, or NULL if it begins with no such number. */
static const char *read_number(const char *text, int64_t most, int64_t *number)
{
    char *end;
    errno = 0;
    *number = strtoll(text, &end, 10);
    if (*text < '0' || *text > '9' || errno || *number > most)
        return NULL;
    return end;
}

static bool read_whole(const char *text, int64_t most, int64_t *number)
{
    const char *end = read_number(text, most, number);
    return end && !*end;
}

static bool read_steps(const char *text, struct rd_filter *filter)
{
    filter->flags |= RD_FILTER_STEPS;
    const char *end = read_number(text, INT64_MAX, &filter->first_step);
    if (!end)
        return false;
    if (!*end) {
        filter->last_step = filter->first_step;
        return true;
    }
    if (*end != '-' || !read_whole(end + 1, INT64_MAX, &filter->last_step))
        return false;
    return filter->first_step <= filter->last_step;
}

static bool read_kind(const char *text, struct rd_filter *filter)
{
    for (uint32_t kind = 0; rd_kind_name(kind); kind++) {
        if (strcasecmp(rd_kind_name(kind), text) == 0) {
            filter->kinds |= (uint64_t)1 << kind;
            return true;
        }
    }
    return false;
}

static bool read_field(const char *text, struct rd_filter *filter, uint32_t flag, uint32_t *field)
{
    int64_t number;
    bool valid = read_whole(text, UINT32_MAX, &number);
    filter->flags |= flag;
    *field = (uint32_t)number;
    return valid;
}

/* Returns false if the flag cannot have this value. */
static bool take_flag(struct arguments *args, int letter, const char *value)
{
    struct rd_filter *filter = &args->filter;
    char *end;
    switch (letter) {
    case 'e':
        args->events = true;
        return true;
    case 'f':
        args->follow = true;
        return true;
    case 'c':
        args->csv = true;
        return true;
    case 'j':
        args->json = true;
        return true;
    case 'x':
        args->diff.flags |= RD_DIFF_EXACT;
        return true;
    case 's':
        return read_steps(value, filter);
    case 'n':
        filter->glob = value;
        return true;
    case 'm':
        filter->model = value;
        return true;
    case 'k':
        return read_kind(value, filter);
    case 'r':
        return read_field(value, filter, RD_FILTER_RANK, &filter->rank);
    case 'a':
        filter->flags |= RD_FILTER_ALL_ATTEMPTS;
        if (strcmp(value, "all") == 0)
            return true;
        return read_field(value, filter, RD_FILTER_ATTEMPT, &filter->attempt);
    case 'i':
        return read_whole(value, UINT32_MAX, &args->index);
    case 'l':
        return read_whole(value, UINT32_MAX, &args->call);
    case 't':
        args->diff.tolerance = strtod(value, &end);
        return !*end && args->diff.tolerance > 0;
    case 'N':
        args->diff.noise = value;
        return true;
    case 'M':
        args->names_file = value;
        return true;
    case 'F':
        args->format = value;
        return true;
    case 'o':
        args->output = value;
        return true;
    case 'v':
        return read_whole(value, 1 << 24, &args->values);
    default:
        return true;
    }
}

static int misuse(const struct command *command, struct text problem)
{
    return print_error(textf("%s; see `ringdump %s --help`", problem.text, command->name).text);
}

static void list_options(const struct command *command, struct option *options)
{
    size_t count = 0;
    for (const struct flag *flag = flags; flag < flags + FLAG_COUNT; flag++) {
        if (!has_flag(command, flag->letter))
            continue;
        options[count++] = (struct option){
            .name = flag->name,
            .has_arg = flag->value ? required_argument : no_argument,
            .val = flag->letter,
        };
    }
}

/* A command's usage names one operand or two, and puts an optional one in brackets. */
static bool takes_operands(const struct command *command, int count)
{
    int most = strchr(command->operands, ' ') ? 2 : 1;
    int least = strchr(command->operands, '[') ? most - 1 : most;
    return count >= least && count <= most;
}

static int run_command(const struct command *command, int argc, char **argv)
{
    struct option options[FLAG_COUNT + 1] = {{0}};
    list_options(command, options);
    const char *short_options = has_flag(command, 'o') ? ":ho:" : ":h";
    struct arguments args = {
        .filter.size = sizeof(args.filter), .index = -1, .call = -1, .values = 32, .diff.size = sizeof(args.diff)};
    optind = 0;
    for (;;) {
        int which = 0;
        int letter = getopt_long(argc, argv, short_options, options, &which);
        if (letter == -1)
            break;
        if (letter == 'h') {
            print_help(command);
            return EXIT_CLEAN;
        }
        if (letter == ':')
            return misuse(command, textf("%s needs a value", argv[optind - 1]));
        if (letter == '?')
            return misuse(command, textf("%s is not a flag of this command", argv[optind - 1]));
        if (!take_flag(&args, letter, optarg))
            return misuse(command, textf("--%s cannot be \"%s\"", options[which].name, optarg));
    }
    if (!takes_operands(command, argc - optind))
        return misuse(command, textf("%s takes %s", command->name, command->operands));
    if (has_flag(command, 'F') && !args.format)
        return misuse(command, textf("%s needs --format npy, safetensors or ascend", command->name));
    if (has_flag(command, 'o') && !args.output)
        return misuse(command, textf("%s needs -o, to say where to write", command->name));
    if (args.csv && args.json)
        return misuse(command, textf("choose one of --csv and --json"));
    args.operands = argv + optind;
    return command->run(&args);
}

static int dispatch(int argc, char **argv)
{
    if (argc < 2) {
        print_overview(stderr);
        return EXIT_TROUBLE;
    }
    if (!strcmp(argv[1], "--help") || !strcmp(argv[1], "-h") || !strcmp(argv[1], "help")) {
        print_overview(stdout);
        return EXIT_CLEAN;
    }
    if (!strcmp(argv[1], "--version")) {
        printf("ringdump %s\n", rd_version());
        return EXIT_CLEAN;
    }
    for (const struct command *c = commands; c->name; c++)
        if (!strcmp(argv[1], c->name))
            return run_command(c, argc - 1, argv + 1);
    return print_error(textf("there is no command \"%s\"; see `ringdump --help`", argv[1]).text);
}

int cli_main(int argc, char **argv)
{
    setlocale(LC_CTYPE, "C.UTF-8"); /* Runs hold UTF-8, whatever the user's locale. */
    int status = dispatch(argc, argv);
    if (fflush(stdout) != 0 || ferror(stdout))
        return print_error(textf("write to standard output: %s", strerror(errno)).text);
    return status;
}
