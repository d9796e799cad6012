/* The commands, their flags, and their help. */
#include <errno.h>
#include <getopt.h>
#include <locale.h>
#include <stdlib.h>
#include <string.h>

#include "cli.h"

struct flag {
    int letter; /* For the tables here. Only -h and -o are short forms too. */
    const char *name, *value, *help;
};

static const struct flag flags[] = {
    {'s', "step", "S", "only this step, or these steps: 7 or 5-10"},
    {'n', "name", "GLOB", "only names that match, such as 'layers.*.mlp'"},
    {'k', "kind", "KIND", "only this kind, such as output or param_grad; may be repeated"},
    {'m', "model", "NAME", "only this model"},
    {'r', "rank", "N", "only this rank"},
    {'a', "attempt", "N|all", "this attempt or all; otherwise a step comes from its latest"},
    {'i', "index", "N", "only this position among an op's inputs or outputs"},
    {'l', "call", "N", "only the Nth call in the step, from 0"},
    {'v', "values", "N", "how many values to print (default 32)"},
    {'e', "events", NULL, "list events (drops, skips, errors, attachments) instead"},
    {'f', "follow", NULL, "go on printing until the run's writers have gone"},
    {'x', "exact", NULL, "any changed bit is a difference; this needs only statistics"},
    {'N', "noise", "RUN_C", "judge each record against this healthy run's error"},
    {'t', "tolerance", "X", "the relative L2 error to allow (default: by dtype)"},
    {'M', "names", "FILE", "a JSON object from names in the first run to those in the second"},
    {'F', "format", "FORMAT", "npy, safetensors or ascend (required)"},
    {'o', "output", "PATH", "where to write, also as -o (required)"},
    {'c', "csv", NULL, "print CSV"},
    {'j', "json", NULL, "print JSON, an object a line"},
    {'h', "help", NULL, "print this"},
};
#define FLAG_COUNT (sizeof(flags) / sizeof(flags[0]))

struct command {
    const char *name, *operands, *letters, *summary;
    int (*run)(struct arguments *args);
};

static const struct command commands[] = {
    {"ls", "RUN", "snkmraejh", "List records, in execution order", cli_ls},
    {"show", "RUN NAME", "skmrailvjh", "Print a record's shape, statistics and values (default: its last step)",
     cli_show},
    {"stats", "RUN", "snkmrafcjh", "List each record's statistics", cli_stats},
    {"nan", "RUN", "snkmrajh", "Find the first NaN or infinity, and where it arose", cli_nan},
    {"diff", "RUN_A RUN_B", "snkmraxNtMjh", "Find where two runs first differ", cli_diff},
    {"report", "RUN [RUN_B]", "snkmraxNtMojh", "Write one HTML page on a run, or on how two differ", cli_report},
    {"export", "RUN", "snkmraFojh", "Write records as npy files, safetensors files or an Ascend tree", cli_export},
    {"import", "ASCEND_DIR", "ojh", "Make a run from an Ascend dump tree", cli_import},
    {"verify", "RUN", "jh", "Check every checksum, and say whether anything is missing", cli_verify},
    {"recover", "RUN", "jh", "Seal what a crashed writer left", cli_recover},
    {"doctor", "DIR", "jh", "Test io_uring, O_DIRECT, memlock, devices and the disk's speed in a folder", cli_doctor},
    {"check-config", "FILE", "jh", "Say what a config will dump, or where and why it is invalid", cli_check_config},
    {NULL},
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

static void print_help(const struct command *command)
{
    printf("Usage: ringdump %s %s [FLAGS]\n\n%s.\n\n", command->name, command->operands, command->summary);
    for (const struct flag *f = flags; f < flags + FLAG_COUNT; f++)
        if (strchr(command->letters, f->letter))
            printf("  --%-15s %s\n", textf("%s %s", f->name, f->value ? f->value : "").text, f->help);
    for (uint32_t kind = 0; strchr(command->letters, 'k') && rd_kind_name(kind); kind++)
        printf("%s%s%s", kind ? ", " : "\nKinds: ", rd_kind_name(kind), rd_kind_name(kind + 1) ? "" : ".\n");
}

/* The rest of the text after a number from 0 to `most`, or NULL. */
static const char *read_number(const char *text, int64_t most, int64_t *number)
{
    char *end;
    errno = 0;
    *number = strtoll(text, &end, 10);
    return *text >= '0' && *text <= '9' && !errno && *number <= most ? end : NULL;
}

static bool read_whole(const char *text, int64_t most, int64_t *number)
{
    const char *end = read_number(text, most, number);
    return end && !*end;
}

static bool read_steps(const char *text, struct rd_filter *filter)
{
    const char *end = read_number(text, INT64_MAX, &filter->first_step);
    filter->last_step = filter->first_step;
    filter->flags |= RD_FILTER_STEPS;
    return end && (!*end || (*end == '-' && read_whole(end + 1, INT64_MAX, &filter->last_step))) &&
           filter->first_step <= filter->last_step;
}

static bool read_kind(const char *text, struct rd_filter *filter)
{
    uint32_t kind = 0;
    while (rd_kind_name(kind) && strcasecmp(rd_kind_name(kind), text) != 0)
        kind++;
    filter->kinds |= (uint64_t)1 << kind;
    return rd_kind_name(kind);
}

static bool read_field(const char *text, struct rd_filter *filter, uint32_t flag, uint32_t *field)
{
    int64_t number;
    bool valid = read_whole(text, UINT32_MAX, &number);
    filter->flags |= flag;
    *field = (uint32_t)number;
    return valid;
}

static bool take_flag(struct arguments *args, int letter, const char *value)
{
    struct rd_filter *filter = &args->filter;
    args->events |= letter == 'e';
    args->follow |= letter == 'f';
    args->csv |= letter == 'c';
    args->json |= letter == 'j';
    args->diff.flags |= letter == 'x' ? RD_DIFF_EXACT : 0;
    char *end;
    switch (letter) {
    case 's':
        return read_steps(value, filter);
    case 'n':
        return (filter->glob = value);
    case 'm':
        return (filter->model = value);
    case 'k':
        return read_kind(value, filter);
    case 'r':
        return read_field(value, filter, RD_FILTER_RANK, &filter->rank);
    case 'a':
        filter->flags |= RD_FILTER_ALL_ATTEMPTS;
        return !strcmp(value, "all") || read_field(value, filter, RD_FILTER_ATTEMPT, &filter->attempt);
    case 'i':
        return read_whole(value, UINT32_MAX, &args->index);
    case 'l':
        return read_whole(value, UINT32_MAX, &args->call);
    case 't':
        args->diff.tolerance = strtod(value, &end);
        return !*end && args->diff.tolerance > 0;
    case 'N':
        return (args->diff.noise = value);
    case 'M':
        return (args->names_file = value);
    case 'F':
        return (args->format = value);
    case 'o':
        return (args->output = value);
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

static int run_command(const struct command *command, int argc, char **argv)
{
    struct option options[FLAG_COUNT + 1] = {{0}};
    for (size_t i = 0, used = 0; i < FLAG_COUNT; i++)
        if (strchr(command->letters, flags[i].letter))
            options[used++] = (struct option){flags[i].name, flags[i].value != NULL, NULL, flags[i].letter};
    struct arguments args = {
        .filter.size = sizeof(args.filter), .index = -1, .call = -1, .values = 32, .diff.size = sizeof(args.diff)};
    optind = 0;
    for (int letter, which = 0;
         (letter = getopt_long(argc, argv, strchr(command->letters, 'o') ? ":ho:" : ":h", options, &which)) != -1;) {
        if (letter == 'h') {
            print_help(command);
            return EXIT_CLEAN;
        }
        if (letter == '?' || letter == ':')
            return misuse(command, textf(letter == ':' ? "%s needs a value" : "%s is not a flag of this command",
                                         argv[optind - 1]));
        if (!take_flag(&args, letter, optarg))
            return misuse(command, textf("--%s cannot be \"%s\"", options[which].name, optarg));
    }
    int wanted = 1 + (strchr(command->operands, ' ') != NULL);
    if (argc - optind > wanted || argc - optind < wanted - (strchr(command->operands, '[') != NULL))
        return misuse(command, textf("%s takes %s", command->name, command->operands));
    if (strchr(command->letters, 'F') && !args.format)
        return misuse(command, textf("%s needs --format npy, safetensors or ascend", command->name));
    if (strchr(command->letters, 'o') && !args.output)
        return misuse(command, textf("%s needs -o, to say where to write", command->name));
    if (args.csv && args.json)
        return misuse(command, textf("choose one of --csv and --json"));
    args.operands = argv + optind;
    return command->run(&args);
}

static int dispatch(int argc, char **argv)
{
    if (argc < 2 || !strcmp(argv[1], "--help") || !strcmp(argv[1], "-h") || !strcmp(argv[1], "help")) {
        print_overview(argc < 2 ? stderr : stdout);
        return argc < 2 ? EXIT_TROUBLE : EXIT_CLEAN;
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
