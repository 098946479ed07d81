/* The choice of threads and CPUs, on machines that hwloc makes up. */
#include "cpu/cores.h"
#include "tests/support/test.h"

#include <ftw.h>
#include <hwloc/glibc-sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#define ALL "0-19"
#define FAST "5-9,15-19"
#define SLOW "0-4,10-14"

static spk_error error;

static hwloc_topology_t make_machine(const char *shape) {
    hwloc_topology_t topology = NULL;
    ck_assert_int_eq(hwloc_topology_init(&topology), 0);
    ck_assert_int_eq(hwloc_topology_set_synthetic(topology, shape), 0);
    ck_assert_int_eq(hwloc_topology_load(topology), 0);
    return topology;
}

static hwloc_topology_t make_gb10(void) {
    hwloc_topology_t topology = make_machine("pack:1 l3:2 core:10 pu:1");
    hwloc_bitmap_t kind = hwloc_bitmap_alloc();
    hwloc_bitmap_list_sscanf(kind, FAST);
    ck_assert_int_eq(hwloc_cpukinds_register(topology, kind, 1024, 0, NULL, 0), 0);
    hwloc_bitmap_list_sscanf(kind, SLOW);
    ck_assert_int_eq(hwloc_cpukinds_register(topology, kind, 718, 0, NULL, 0), 0);
    hwloc_bitmap_free(kind);
    return topology;
}

static cpu_set_t cpus_of(const char *list) {
    cpu_set_t cpus;
    hwloc_bitmap_t bitmap = hwloc_bitmap_alloc();
    hwloc_bitmap_list_sscanf(bitmap, list);
    hwloc_cpuset_to_glibc_sched_affinity(NULL, bitmap, &cpus, sizeof cpus);
    hwloc_bitmap_free(bitmap);
    return cpus;
}

static const struct {
    const char *threads;
    const char *cpus;
    const char *allowed;
    const char *chosen;
    uint32_t quota;
    uint32_t count;
} choices[] = {
    {NULL, NULL, ALL, ALL, 0, 20},           /* slow cores add speed */
    {"10", NULL, ALL, FAST, 0, 10},          /* fewer threads go to the fast ones */
    {"1", NULL, ALL, FAST, 0, 1},            /* likewise */
    {"11", NULL, ALL, ALL, 0, 11},           /* the fast ones are not enough */
    {"64", NULL, ALL, ALL, 0, 64},           /* the user's count stands */
    {NULL, NULL, ALL, FAST, 4, 4},           /* a quota */
    {"12", NULL, ALL, ALL, 4, 12},           /* the user's count stands over that too */
    {NULL, NULL, "3-6", "3-6", 0, 4},        /* affinity */
    {"2", NULL, "3-6", "5-6", 0, 2},         /* the fast ones within it */
    {NULL, SLOW, ALL, SLOW, 0, 10},          /* the user's CPUs */
    {" 3 ", "0, 2 - 3", ALL, "0,2-3", 0, 3}, /* with blanks */
};

START_TEST(a_gb10_gets_its_fastest_cores_first) {
    hwloc_topology_t topology = make_gb10();
    spk_cores_request request = {choices[_i].threads, choices[_i].cpus,
                                 cpus_of(choices[_i].allowed), choices[_i].quota};
    spk_cores cores;
    ASSERT_OK(spk_cores_choose(topology, &request, &cores, &error));
    cpu_set_t expected = cpus_of(choices[_i].chosen);
    ck_assert_uint_eq(cores.threads, choices[_i].count);
    ck_assert(CPU_EQUAL(&cores.cpus, &expected));
    ck_assert_int_eq(cores.confined, strcmp(choices[_i].chosen, choices[_i].allowed) != 0);
    hwloc_topology_destroy(topology);
}
END_TEST

START_TEST(a_core_gets_one_thread_however_many_it_has) {
    hwloc_topology_t topology = make_machine("pack:1 core:8 pu:2");
    spk_cores_request request = {.allowed = cpus_of("1-12")};
    spk_cores cores;
    ASSERT_OK(spk_cores_choose(topology, &request, &cores, &error));
    ck_assert_uint_eq(cores.threads, 7);
    ck_assert(!cores.confined);
    hwloc_topology_destroy(topology);
}
END_TEST

static const char *const mistakes[][3] = {
    {"0", NULL, "from 1 to 1024"},
    {"-2", NULL, "from 1 to 1024"},
    {"1025", NULL, "from 1 to 1024"},
    {"18446744073709551617", NULL, "from 1 to 1024"},
    {"2x", NULL, "\"2x\""},
    {"", NULL, "whole number"},
    {NULL, "", "numbers and ranges"},
    {NULL, "3-1", "numbers and ranges"},
    {NULL, "1,", "numbers and ranges"},
    {NULL, "1 2", "numbers and ranges"},
    {NULL, "0x3", "numbers and ranges"},
    {NULL, "18-20", "CPU 20"},
    {NULL, "0-99999999999999999999", "CPU 20"},
};

START_TEST(a_wrong_option_says_what_would_be_right) {
    hwloc_topology_t topology = make_gb10();
    spk_cores_request request = {mistakes[_i][0], mistakes[_i][1], cpus_of(ALL), 0};
    spk_cores cores;
    ASSERT_FAILS(spk_cores_choose(topology, &request, &cores, &error), SPK_ERROR_SETTINGS,
                 mistakes[_i][2]);
    hwloc_topology_destroy(topology);
}
END_TEST

static void write_file(const char *path, const char *text) {
    FILE *file = fopen(path, "w");
    ck_assert_ptr_nonnull(file);
    fputs(text, file);
    fclose(file);
}

static uint32_t quota_for(const char *membership) {
    write_file("membership", membership);
    return spk_cgroup_quota("membership", ".");
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *walk) {
    (void)status;
    (void)kind;
    (void)walk;
    return remove(path);
}

START_TEST(the_tightest_quota_above_the_process_counts) {
    char root[] = "/tmp/sparkplug-cgroups-XXXXXX";
    ck_assert(mkdtemp(root) && chdir(root) == 0);
    ck_assert(!mkdir("outer", 0700) && !mkdir("outer/inner", 0700) && !mkdir("cpu", 0700));
    ck_assert_uint_eq(spk_cgroup_quota("absent", "."), 0);
    write_file("outer/inner/cpu.max", "max 100000\n");
    ck_assert_uint_eq(quota_for("0::/outer/inner\n"), 0);
    write_file("outer/cpu.max", "250000 100000\n");
    ck_assert_uint_eq(quota_for("0::/outer/inner\n"), 3);
    write_file("outer/inner/cpu.max", "800000 100000\n");
    ck_assert_uint_eq(quota_for("0::/outer/inner\n"), 3);
    write_file("cpu.max", "10000 100000\n"); /* a container sees its own group as the root */
    ck_assert_uint_eq(quota_for("0::/\n"), 1);

    const char *first_version = "5:cpuset:/\n4:cpu,cpuacct:/docker/unseen\n";
    write_file("cpu/cpu.cfs_period_us", "50000\n");
    write_file("cpu/cpu.cfs_quota_us", "-1\n");
    ck_assert_uint_eq(quota_for(first_version), 0);
    write_file("cpu/cpu.cfs_quota_us", "200000\n");
    ck_assert_uint_eq(quota_for(first_version), 4);
    ck_assert_uint_eq(quota_for("5:cpuset:/\n"), 0);
    ck_assert_int_eq(nftw(root, remove_entry, 8, FTW_DEPTH | FTW_PHYS), 0);
}
END_TEST

void spk_add_tests(TCase *tests) {
    tcase_add_loop_test(tests, a_gb10_gets_its_fastest_cores_first, 0,
                        sizeof choices / sizeof choices[0]);
    tcase_add_test(tests, a_core_gets_one_thread_however_many_it_has);
    tcase_add_loop_test(tests, a_wrong_option_says_what_would_be_right, 0,
                        sizeof mistakes / sizeof mistakes[0]);
    tcase_add_test(tests, the_tightest_quota_above_the_process_counts);
}
