/* The commands, their flags, and their help. */
#include <errno.h>
#include <getopt.h>
#include <locale.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "cli.h"

struct flag {
    int letter; /* A command lists its flags by these letters. Only -h and -o are short forms too. */
    const char *name, *value, *help;
    bool adds_up; /* Any other flag is refused when it is repeated. */
};

static const struct flag flags[] = {
    {.letter = 's',
     .name = "step",
     .value = "S",
     .help = "only this step, or these steps: 7, 5-10 or last",
     .adds_up = true},
    {.letter = 'n',
     .name = "name",
     .value = "GLOB",
     .help = "only names that match, such as 'layers.*.mlp'",
     .adds_up = true},
    {.letter = 'X', .name = "exclude", .value = "GLOB", .help = "leave out names that match", .adds_up = true},
    {.letter = 'k',
     .name = "kind",
     .value = "KIND",
     .help = "only this kind, such as output or param_grad",
     .adds_up = true},
    {.letter = 'P', .name = "phase", .value = "PHASE", .help = "only training, evaluation or probe", .adds_up = true},
    {.letter = 'm', .name = "model", .value = "NAME", .help = "only this model"},
    {.letter = 'r', .name = "rank", .value = "N", .help = "only this rank", .adds_up = true},
    {.letter = 'a',
     .name = "attempt",
     .value = "N|all",
     .help = "this attempt or all, even where a later one has replaced it"},
    {.letter = 'i', .name = "index", .value = "N", .help = "only this position among an op's inputs or outputs"},
    {.letter = 'l', .name = "call", .value = "N", .help = "only the Nth call in the step, from 0"},
    {.letter = 'v', .name = "values", .value = "N", .help = "how many values to print (default 32)"},
    {.letter = 'e', .name = "events", .help = "list events (drops, skips, errors, attachments) instead"},
    {.letter = 'f', .name = "follow", .help = "go on printing until the run's writers have gone"},
    {.letter = 'B',
     .name = "sort",
     .value = "COLUMN",
     .help = "largest first by max, mean, l2, nan, pos_inf, neg_inf or zeros; smallest by min"},
    {.letter = 'G', .name = "merge", .help = "one row a tensor, from its histograms of all shards and steps"},
    {.letter = 'S', .name = "strict", .help = "set nothing aside: no mask, probe or step that a loss scaler skipped"},
    {.letter = 'x', .name = "exact", .help = "any changed bit is a difference; this needs only statistics"},
    {.letter = 'N', .name = "noise", .value = "RUN_C", .help = "judge each record against this healthy run's error"},
    {.letter = 't',
     .name = "tolerance",
     .value = "X",
     .help = "the relative L2 error to allow (default: by precision)"},
    {.letter = 'p',
     .name = "precision",
     .value = "TYPE",
     .help = "what a run computed in if it does not say, such as BF16, TF32 or Q8_0"},
    {.letter = 'M',
     .name = "names",
     .value = "FILE",
     .help = "a JSON object from names in the first run to those in the second"},
    {.letter = 'V',
     .name = "match",
     .value = "HOW",
     .help = "pair tensors by names (the default), or by values for a port"},
    {.letter = 'T',
     .name = "align",
     .value = "tokens",
     .help = "ignore padding and join decoding steps, as --match values does"},
    {.letter = 'W', .name = "save-names", .value = "FILE", .help = "write the name map that --match values finds"},
    {.letter = 'F',
     .name = "format",
     .value = "FORMAT",
     .help = "npy, npz, safetensors or ascend (default: by the files)"},
    {.letter = 'E', .name = "format", .value = "FORMAT", .help = EXPORT_FORMATS},
    {.letter = 'Y',
     .name = "follow",
     .help = "for a dashboard: wait for the run, and go on until its writers have gone"},
    {.letter = 'o', .name = "output", .value = "PATH", .help = "where to write, also as -o (required)"},
    {.letter = 'O',
     .name = "set",
     .value = "OPTION=VALUE",
     .help = "an option or an argument of attach, such as data=stats",
     .adds_up = true},
    {.letter = 'Q', .name = "step", .value = "N", .help = "which saved step (default: the latest attempt's first)"},
    {.letter = 'R', .name = "rank", .value = "N", .help = "which rank's (default: that of the first NaN)"},
    {.letter = 'D', .name = "output", .value = "PATH", .help = "where to write, also as -o (default: RUN/replay)"},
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
    {.name = "run",
     .operands = "-- COMMAND...",
     .letters = "oOjh",
     .summary = "Run a program, and dump its models with no edit to it",
     .run = cli_run},
    {.name = "info",
     .operands = "RUN",
     .letters = "snXkPmraljh",
     .summary = "Say what a run holds, and what is missing",
     .run = cli_info},
    {.name = "ls",
     .operands = "RUN",
     .letters = "snXkPmralejh",
     .summary = "List records, in execution order",
     .run = cli_ls},
    {.name = "show",
     .operands = "RUN NAME",
     .letters = "skPmrailvjh",
     .summary = "Print a record's shape, statistics and values (default: its last step)",
     .run = cli_show},
    {.name = "stats",
     .operands = "RUN",
     .letters = "snXkPmralfBGcjh",
     .summary = "List each record's statistics",
     .run = cli_stats},
    {.name = "nan",
     .operands = "RUN",
     .letters = "snXkPmralSjh",
     .summary = "Find the first NaN or infinity, and where it arose",
     .run = cli_nan},
    {.name = "check",
     .operands = "RUN",
     .letters = "snXmrajh",
     .summary = "Look for silent training bugs, with no second run",
     .run = cli_check},
    {.name = "replay",
     .operands = "RUN -- COMMAND...",
     .letters = "QRDjh",
     .summary = "Run a saved step again with the job's own command, and find its NaN's line",
     .run = cli_replay},
    {.name = "repro",
     .operands = "RUN",
     .letters = "sraojh",
     .summary = "Write a script and tensors that run a NaN's operator alone",
     .run = cli_repro},
    {.name = "diff",
     .operands = "RUN_A RUN_B",
     .letters = "snXkPmralxNtpMVTWjh",
     .summary = "Find where two runs first differ",
     .run = cli_diff},
    {.name = "report",
     .operands = "RUN [RUN_B]",
     .letters = "snXkPmralxNtpMVTojh",
     .summary = "Write one HTML page on a run, or on how two differ",
     .run = cli_report},
    {.name = "export",
     .operands = "RUN",
     .letters = "snXkPmralEYojh",
     .summary = "Write tensors in another format, or statistics for Parquet or a dashboard",
     .run = cli_export},
    {.name = "import",
     .operands = "DIR",
     .letters = "Fojh",
     .summary = "Make a run from npy, npz or safetensors files, or an Ascend tree",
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
        fprintf(out, "  %-24s %s\n", textf("%s %s", c->name, c->operands).text, c->summary);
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
    if (command->run == cli_run || command->run == cli_replay)
        printf("Usage: ringdump %s [FLAGS] %s\n\n%s.\n\n", command->name, command->operands, command->summary);
    else
        printf("Usage: ringdump %s %s [FLAGS]\n\n%s.\n\n", command->name, command->operands, command->summary);
    for (const struct flag *flag = flags; flag < flags + FLAG_COUNT; flag++)
        if (has_flag(command, flag->letter))
            printf("  --%-15s %s%s\n", textf("%s %s", flag->name, flag->value ? flag->value : "").text, flag->help,
                   flag->adds_up ? "; may be repeated" : "");
    if (!has_flag(command, 'k'))
        return;
    fputs("\nKinds: ", stdout);
    for (uint32_t kind = 0; rd_kind_name(kind); kind++)
        printf("%s%s", kind ? ", " : "", rd_kind_name(kind));
    puts(".");
}

static bool take_setting(json_t *settings, const char *text)
{
    size_t length = strcspn(text, "=");
    if (!length || !text[length])
        return false;
    struct text name = textf("%.*s", (int)length, text);
    if (!json_object_get(settings, name.text))
        json_object_set_new(settings, name.text, json_array());
    return json_array_append_new(json_object_get(settings, name.text), json_string(text + length + 1)) == 0;
}

/* Returns false if the flag cannot have this value. */
static bool take_flag(struct arguments *args, int letter, const char *value)
{
    char *end;
    switch (letter) {
    case 'e':
        args->events = true;
        return true;
    case 'f':
    case 'Y':
        args->follow = true;
        return true;
    case 'c':
        args->csv = true;
        return true;
    case 'j':
        args->json = true;
        return true;
    case 'G':
        args->merge = true;
        return true;
    case 'S':
        args->strict = true;
        return true;
    case 'x':
        args->diff.flags |= RD_DIFF_EXACT;
        return true;
    case 't':
        args->diff.tolerance = strtod(value, &end);
        return !*end && args->diff.tolerance > 0;
    case 'p':
        args->diff.precision = value;
        return true;
    case 'N':
        args->diff.noise = value;
        return true;
    case 'M':
        args->names_file = value;
        return true;
    case 'V':
        args->diff.flags |= strcmp(value, "values") == 0 ? RD_DIFF_BY_VALUES : 0;
        return strcmp(value, "values") == 0 || strcmp(value, "names") == 0;
    case 'T':
        args->diff.flags |= RD_DIFF_ALIGN_TOKENS;
        return strcmp(value, "tokens") == 0;
    case 'W':
        args->diff.save_names = value;
        return true;
    case 'E':
    case 'F':
        args->format = value;
        return true;
    case 'Q':
        return read_whole(value, INT64_MAX, &(int64_t){}) && filter_take(args, 's', value);
    case 'R':
        return filter_take(args, 'r', value);
    case 'D':
    case 'o':
        args->output = value;
        return true;
    case 'O':
        return take_setting(args->settings, value);
    case 'B':
        return read_sort_column(value, &args->sort);
    case 'v':
        return read_whole(value, 1 << 24, &args->values);
    default:
        return filter_take(args, letter, value);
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
    if (command->run == cli_run)
        return count > 0;
    if (command->run == cli_replay)
        return count == 1;
    int most = strchr(command->operands, ' ') ? 2 : 1;
    int least = strchr(command->operands, '[') ? most - 1 : most;
    return count >= least && count <= most;
}

/* `names` ends with NULL. The text is empty if none of them is near. */
static struct text did_you_mean(const char *typed, const char *prefix, const char *const *names)
{
    const char *nearest = rd_nearest(typed, names);
    if (!nearest || rd_count_typos(typed, nearest) == SIZE_MAX)
        return textf("%s", "");
    return textf(" (did you mean %s%s?)", prefix, nearest);
}

static int refuse_command(const char *typed)
{
    const char *names[sizeof(commands) / sizeof(commands[0])] = {};
    for (size_t i = 0; commands[i].name; i++)
        names[i] = commands[i].name;
    return print_error(
        textf("there is no command \"%.200s\"%s; see `ringdump --help`", typed, did_you_mean(typed, "", names).text)
            .text);
}

static int refuse_flag(const struct command *command, const char *typed)
{
    const char *names[FLAG_COUNT + 1] = {};
    size_t count = 0;
    for (const struct flag *flag = flags; flag < flags + FLAG_COUNT; flag++)
        if (has_flag(command, flag->letter))
            names[count++] = flag->name;
    const char *name = typed + strspn(typed, "-");
    struct text hint = did_you_mean(textf("%.*s", (int)strcspn(name, "="), name).text, "--", names);
    return misuse(command, textf("%.200s is not a flag of this command%s", typed, hint.text));
}

/* getopt_long does not say which argument it refused: in a word such as -step, it stops at the first letter. */
static const char *refused_argument(char **argv, int from)
{
    while (argv[from + 1] && (argv[from][0] != '-' || !argv[from][1]))
        from++;
    return argv[from];
}

static const struct flag *flag_of(int letter)
{
    const struct flag *flag = flags;
    while (flag->letter != letter)
        flag++;
    return flag;
}

/* Returns what follows the first `--`, or NULL if that is nothing, and leaves *argc at what comes before it. */
static char **split_off_command(int *argc, char **argv)
{
    for (int i = 1; i + 1 < *argc; i++) {
        if (strcmp(argv[i], "--") == 0) {
            *argc = i;
            return argv + i + 1;
        }
    }
    return NULL;
}

static int parse_and_run(const struct command *command, struct arguments *args, int argc, char **argv)
{
    struct option options[FLAG_COUNT + 1] = {{0}};
    list_options(command, options);
    const char *short_options = has_flag(command, 'o') || has_flag(command, 'D') ? ":ho:" : ":h";
    if (command->run == cli_run) /* The flags after the program's name are the program's. */
        short_options = "+:ho:";
    if (command->run == cli_replay)
        args->command = split_off_command(&argc, argv);
    bool given[FLAG_COUNT] = {false};
    optind = 0;
    for (;;) {
        int from = optind ? optind : 1;
        int letter = getopt_long(argc, argv, short_options, options, NULL);
        if (letter == -1)
            break;
        if (letter == 'h') {
            print_help(command);
            return EXIT_CLEAN;
        }
        if (letter == ':')
            return misuse(command, textf("%s needs a value", argv[optind - 1]));
        if (letter == '?')
            return refuse_flag(command, refused_argument(argv, from));
        const struct flag *flag = flag_of(letter == 'o' && has_flag(command, 'D') ? 'D' : letter);
        if (given[flag - flags] && !flag->adds_up)
            return misuse(command, textf("--%s can be given only once", flag->name));
        given[flag - flags] = true;
        if (!take_flag(args, letter, optarg))
            return misuse(command, textf("--%s cannot be \"%s\"", flag->name, optarg));
    }
    if (!takes_operands(command, argc - optind) || (command->run == cli_replay && !args->command))
        return misuse(command, textf("%s takes %s", command->name, command->operands));
    if (command->run == cli_export && !args->format)
        return misuse(command, textf("%s needs --format " EXPORT_FORMATS, command->name));
    if (has_flag(command, 'o') && !args->output)
        return misuse(command, textf("%s needs -o, to say where to write", command->name));
    if (args->csv && args->json)
        return misuse(command, textf("choose one of --csv and --json"));
    if (args->sort && args->follow)
        return misuse(command, textf("choose one of --sort and --follow"));
    args->operands = argv + optind;
    if (command->run == cli_show) { /* Its name is a part of the filter, and its step is the last by default. */
        args->filter.name = args->operands[1];
        args->lists.last_step |= !args->filter.step_range_count;
    }
    if (command->run == cli_show && !filter_choose_phase(args))
        return EXIT_TROUBLE;
    return filter_finish(args) ? command->run(args) : EXIT_TROUBLE;
}

static int run_command(const struct command *command, int argc, char **argv, statistics_exporter *export_statistics)
{
    struct arguments args = {
        .words = argv,
        .export_statistics = export_statistics,
        .values = 32,
        .diff.size = sizeof(args.diff),
        .settings = json_object(),
    };
    int status = filter_begin(&args, argc) ? parse_and_run(command, &args, argc, argv) : print_error("out of memory");
    filter_end(&args);
    json_decref(args.settings);
    return status;
}

static int dispatch(int argc, char **argv, statistics_exporter *export_statistics)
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
            return run_command(c, argc - 1, argv + 1, export_statistics);
    return refuse_command(argv[1]);
}

int cli_main(int argc, char **argv, statistics_exporter *export_statistics)
{
    setlocale(LC_CTYPE, "C.UTF-8"); /* Runs hold UTF-8, whatever the user's locale. */
    int status = dispatch(argc, argv, export_statistics);
    if (fflush(stdout) != 0 || ferror(stdout))
        return print_error(textf("write to standard output: %s", strerror(errno)).text);
    return status;
}
