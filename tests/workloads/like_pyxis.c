// Does to a task what Pyxis does, at the same moment, for tests on machines that lack it: in task_init it
// takes the task into new user and mount namespaces, with the folder PYXIS_CONTAINER_IMAGE for a root and
// that image's variables.
#define _GNU_SOURCE
#include <limits.h>
#include <sched.h>
#include <slurm/spank.h>
#include <stdio.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

SPANK_PLUGIN(like_pyxis, 1)

static int write_file(const char* path, const char* format, unsigned id) {
    FILE* file = fopen(path, "w");
    return file == NULL || fprintf(file, format, id) < 0 || fclose(file) != 0;
}

static int become_root_of_new_namespaces(void) {
    const unsigned user = geteuid(), group = getegid();
    return prctl(PR_SET_DUMPABLE, 1) || unshare(CLONE_NEWUSER | CLONE_NEWNS) ||
           write_file("/proc/self/setgroups", "deny", 0) ||
           write_file("/proc/self/uid_map", "0 %u 1", user) ||
           write_file("/proc/self/gid_map", "0 %u 1", group);
}

static int move_into(const char* image) {
    const unsigned long whole = MS_BIND | MS_REC;
    return mount(image, image, NULL, whole, NULL) || chdir(image) ||
           mount("/proc", "proc", NULL, whole, NULL) || mount("/sys", "sys", NULL, whole, NULL) ||
           mount("/dev", "dev", NULL, whole, NULL) || mount("/etc/hosts", "etc/hosts", NULL, whole, NULL) ||
           mount("tmpfs", "tmp", "tmpfs", 0, NULL) || syscall(SYS_pivot_root, ".", ".") ||
           umount2(".", MNT_DETACH) || chdir("/");
}

int slurm_spank_task_init(spank_t spank, int count, char** arguments) {
    (void)count, (void)arguments;
    char text[PATH_MAX];
    if (spank_getenv(spank, "PYXIS_CONTAINER_IMAGE", text, sizeof text) != ESPANK_SUCCESS) return 0;
    FILE* variables =
        become_root_of_new_namespaces() || move_into(text) ? NULL : fopen("/etc/environment", "r");
    if (variables == NULL) {
        slurm_error("like_pyxis: %m");
        return -1;
    }
    while (fgets(text, sizeof text, variables) != NULL) {
        char* value = text;
        const char* name = strsep(&value, "=");
        if (value != NULL) spank_setenv(spank, name, strsep(&value, "\n"), 1);
    }
    return fclose(variables);
}
