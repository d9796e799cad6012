/* The fuzzers' seeds, and all that they have found. */
#include <glob.h>

#include "../fuzz/targets.h"
#include "support.h"

START_TEST(seeds_are_taken_and_findings_do_no_harm)
{
    char pattern[4200];
    glob_t found;
    snprintf(pattern, sizeof(pattern), "%s/tests/fuzz/inputs/*", getenv("RINGDUMP_SOURCE"));
    expect_int(glob(pattern, 0, NULL, &found), ==, 0);
    for (size_t i = 0; i < found.gl_pathc; i++) {
        char *data;
        size_t nbytes;
        const char *name = strrchr(found.gl_pathv[i], '/') + 1;
        name_case("%s", name);
        ok(rd_read_file(AT_FDCWD, found.gl_pathv[i], RD_MIB, &data, &nbytes));
        bool taken = fuzz_one(name, (uint8_t *)data, nbytes);
        if (strstr(name, "-valid"))
            expect(taken);
        free(data);
    }
    globfree(&found);
}

void damage_tests(Suite *suite)
{
    TCase *tc = add_case(suite, "damage", getenv("RINGDUMP_SOURCE") ? NULL : "RINGDUMP_SOURCE is not set");
    if (tc)
        tcase_add_test(tc, seeds_are_taken_and_findings_do_no_harm);
}
