/* The processors that this process may use, and how many threads suit them. */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include "os.h"

#if defined(__linux__)

#include <dlfcn.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

/* Before glibc 2.34 these are in a library of their own, which a program that loads OpenMP has. */
#pragma weak dlopen
#pragma weak dlsym
#pragma weak dlclose

/* A test gives a folder of its own. */
#ifndef AS_ROOT
#define AS_ROOT ""
#endif

enum { MAX_CPUS = 4096, PATH_BYTES = 1024, MAX_LIBRARIES = 8 };

typedef struct {
    u64 words[MAX_CPUS / 64];
} cpu_mask;

static int has_cpu(const cpu_mask *mask, int cpu) { return mask->words[cpu / 64] >> cpu % 64 & 1; }

static void add_cpu(cpu_mask *mask, long cpu) {
    if (cpu >= 0 && cpu < MAX_CPUS) mask->words[cpu / 64] |= (u64)1 << cpu % 64;
}

static void add_cpus(cpu_mask *mask, const cpu_mask *more) {
    for (int i = 0; i < MAX_CPUS / 64; i++) mask->words[i] |= more->words[i];
}

static int count_cpus(const cpu_mask *mask) {
    int count = 0;
    for (int i = 0; i < MAX_CPUS / 64; i++) count += __builtin_popcountll(mask->words[i]);
    return count;
}

static cpu_mask affinity_of(int thread) {
    cpu_mask mask = {{0}};
    syscall(SYS_sched_getaffinity, thread, sizeof mask, &mask);
    return mask;
}

/* Under OMP_PROC_BIND or OMP_PLACES, an OpenMP runtime binds the thread that loads it to one of its places. Together
 * they are the processors that the process had before. */
static void undo_binding(void *library, cpu_mask *mask) {
    int (*count_places)(void) = (int (*)(void))dlsym(library, "omp_get_num_places");
    int (*count_in_place)(int) = (int (*)(int))dlsym(library, "omp_get_place_num_procs");
    void (*list_place)(int, int *) = (void (*)(int, int *))dlsym(library, "omp_get_place_proc_ids");
    if (!count_places || !count_in_place || !list_place) return;
    cpu_mask all = {{0}};
    int bound = 0;
    for (int place = 0, places = count_places(); place < places; place++) {
        int count = count_in_place(place), *cpus = calloc(count + 1, sizeof *cpus);
        if (!cpus) return;
        list_place(place, cpus);
        cpu_mask one = {{0}};
        for (int i = 0; i < count; i++) add_cpu(&one, cpus[i]);
        free(cpus);
        bound |= !memcmp(&one, mask, sizeof one);
        add_cpus(&all, &one);
    }
    if (bound) *mask = all;
}

typedef struct {
    int count;
    char *paths[MAX_LIBRARIES];
} libraries;

static int note_openmp(struct dl_phdr_info *library, size_t size, void *data) {
    (void)size;
    libraries *found = data;
    const char *name = strrchr(library->dlpi_name, '/');
    if (name && (strstr(name, "/libgomp") || strstr(name, "/libomp") || strstr(name, "/libiomp")))
        found->paths[found->count++] = strdup(library->dlpi_name);
    return found->count == MAX_LIBRARIES;
}

static void undo_bindings(cpu_mask *mask) {
    if (!getenv("OMP_PROC_BIND") && !getenv("OMP_PLACES") && !getenv("GOMP_CPU_AFFINITY") && !getenv("KMP_AFFINITY"))
        return;
    libraries found = {0};
    if (dlopen && dlsym && dlclose) dl_iterate_phdr(note_openmp, &found);
    /* A runtime that was loaded later saw only the place that an earlier one had chosen. */
    for (int i = found.count - 1; i >= 0; i--) {
        void *library = found.paths[i] ? dlopen(found.paths[i], RTLD_LAZY | RTLD_NOLOAD) : NULL;
        if (library) undo_binding(library, mask), dlclose(library);
        free(found.paths[i]);
    }
}

/* The pool serves every thread, so it is not confined by the affinity of whichever one calls first. */
static cpu_mask process_cpus(void) {
    cpu_mask mask = affinity_of(getpid()), own = affinity_of(0);
    undo_bindings(&mask);
    undo_bindings(&own);
    add_cpus(&mask, &own);
    return mask;
}

static int read_text(const char *folder, const char *name, char *text, int size) {
    char path[2 * PATH_BYTES];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    FILE *file = fopen(path, "re");
    if (!file) return 0;
    text[fread(text, 1, size - 1, file)] = 0;
    fclose(file);
    return 1;
}

/* The cores that one control group's quota pays for, in either version's files; 0 if it has none. */
static i64 quota_of(const char *group) {
    char text[64], *rest;
    double quota = 0, period = 0;
    if (read_text(group, "cpu.max", text, sizeof text)) {
        quota = strtod(text, &rest);
        period = strtod(rest, NULL);
    } else if (read_text(group, "cpu.cfs_quota_us", text, sizeof text)) {
        quota = strtod(text, NULL);
        if (read_text(group, "cpu.cfs_period_us", text, sizeof text)) period = strtod(text, NULL);
    }
    return quota > 0 && period > 0 ? as_max(1, (i64)(quota / period + 0.5)) : 0;
}

/* A quota on any ancestor of the process's group applies too. */
static i64 limit_by_group(i64 cores, const char *mount, const char *group) {
    char path[PATH_BYTES];
    snprintf(path, sizeof path, "%s%.*s", mount, (int)strcspn(group, "\n"), group);
    while (strlen(path) >= strlen(mount)) {
        i64 quota = quota_of(path);
        if (quota) cores = as_min(cores, quota);
        *strrchr(path, '/') = 0;
    }
    return cores;
}

static int limit_by_quota(i64 cores) {
    if (!cores) cores = sysconf(_SC_NPROCESSORS_ONLN);
    char groups[4 * PATH_BYTES];
    const char *line;
    if (read_text(AS_ROOT "/proc/self", "cgroup", groups, sizeof groups)) {
        if ((line = strstr(groups, ":cpu,")) || (line = strstr(groups, ":cpu:")) || (line = strstr(groups, ",cpu:")))
            cores = limit_by_group(cores, AS_ROOT "/sys/fs/cgroup/cpu", strchr(line + 1, ':') + 1);
        else if ((line = strstr(groups, "0::")))
            cores = limit_by_group(cores, AS_ROOT "/sys/fs/cgroup", line + 3);
    }
    return (int)as_max(cores, 1);
}

/* Adds the processors in a list such as "0-3,8". */
static void add_listed(cpu_mask *mask, const char *folder, const char *name) {
    char text[PATH_BYTES], *rest = text;
    if (!read_text(folder, name, text, sizeof text)) return;
    while (*rest >= '0' && *rest <= '9') {
        long first = strtol(rest, &rest, 10), last = *rest == '-' ? strtol(rest + 1, &rest, 10) : first;
        for (long cpu = first; cpu <= last && cpu < MAX_CPUS; cpu++) add_cpu(mask, cpu);
        rest += *rest == ',';
    }
}

/* Intel lists its efficiency cores, and the low-power ones apart. Arm rates each core, and one below half of the best
 * is taken for such a core. */
static int count_fast_cores(const cpu_mask *allowed) {
    enum { FULL_CAPACITY = 1024 };
    short capacities[MAX_CPUS];
    cpu_mask seen = {{0}}, efficient = {{0}};
    add_listed(&efficient, AS_ROOT "/sys/devices/cpu_atom", "cpus");
    add_listed(&efficient, AS_ROOT "/sys/devices/cpu_lowpower", "cpus");
    int cores = 0, best = 0, fast = 0;
    for (int cpu = 0; cpu < MAX_CPUS; cpu++) {
        if (!has_cpu(allowed, cpu) || has_cpu(&seen, cpu)) continue;
        char folder[PATH_BYTES], text[16];
        snprintf(folder, sizeof folder, AS_ROOT "/sys/devices/system/cpu/cpu%d", cpu);
        add_listed(&seen, folder, "topology/thread_siblings_list");
        int rated = read_text(folder, "cpu_capacity", text, sizeof text) ? atoi(text) : FULL_CAPACITY;
        capacities[cores] = (short)(has_cpu(&efficient, cpu) ? 0 : rated);
        best = (int)as_max(best, capacities[cores++]);
    }
    for (int i = 0; i < cores; i++) fast += 2 * capacities[i] >= best;
    return fast;
}

int as_processors(void) {
    cpu_mask allowed = process_cpus();
    return limit_by_quota(count_cpus(&allowed));
}

int as_fast_cores(void) {
    cpu_mask allowed = process_cpus();
    return limit_by_quota(count_fast_cores(&allowed));
}

/* A new thread inherits its parent's affinity. */
int as_spawn_unbound(void *(*body)(void *), void *argument) {
    cpu_mask own = affinity_of(0), allowed = process_cpus();
    int bound = memcmp(&own, &allowed, sizeof own);
    if (bound) syscall(SYS_sched_setaffinity, 0, sizeof allowed, &allowed);
    int started = as_os_spawn(body, argument);
    if (bound) syscall(SYS_sched_setaffinity, 0, sizeof own, &own);
    return started;
}

#elif defined(__APPLE__)

#include <sys/sysctl.h>

static int system_number(const char *name, int otherwise) {
    int number = 0;
    size_t size = sizeof number;
    return !sysctlbyname(name, &number, &size, NULL, 0) && number > 0 ? number : otherwise;
}

int as_processors(void) { return system_number("hw.logicalcpu", 1); }
int as_fast_cores(void) { return system_number("hw.perflevel0.physicalcpu", system_number("hw.physicalcpu", 1)); }
int as_spawn_unbound(void *(*body)(void *), void *argument) { return as_os_spawn(body, argument); }

#else

#define WIN32_LEAN_AND_MEAN
#include <stdlib.h>
#include <windows.h>

/* 0 if the process spans several groups of processors. */
static DWORD_PTR process_cpus(void) {
    DWORD_PTR allowed = 0, present;
    GetProcessAffinityMask(GetCurrentProcess(), &allowed, &present);
    return allowed;
}

int as_processors(void) {
    DWORD_PTR allowed = process_cpus();
    return allowed ? __builtin_popcountll(allowed) : (int)GetActiveProcessorCount(ALL_PROCESSOR_GROUPS);
}

int as_fast_cores(void) {
    DWORD size = 0;
    GetLogicalProcessorInformationEx(RelationProcessorCore, NULL, &size);
    char *cores = malloc(size);
    if (!cores || !GetLogicalProcessorInformationEx(RelationProcessorCore, (void *)cores, &size)) size = 0;
    DWORD_PTR allowed = process_cpus();
    int best = -1, fast = 0;
    for (DWORD at = 0; at < size;) {
        const SYSTEM_LOGICAL_PROCESSOR_INFORMATION_EX *core = (void *)(cores + at);
        at += core->Size;
        if (allowed && !(core->Processor.GroupMask[0].Mask & allowed)) continue;
        if (core->Processor.EfficiencyClass > best) best = core->Processor.EfficiencyClass, fast = 0;
        fast += core->Processor.EfficiencyClass == best;
    }
    free(cores);
    return fast ? (int)as_min(fast, as_processors()) : as_processors();
}

int as_spawn_unbound(void *(*body)(void *), void *argument) { return as_os_spawn(body, argument); }

#endif
