// What glibc 2.28 and the headers of Linux 4.18 lack. Included in every source, and only on such a system.
#pragma once

#include <dirent.h>
#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

// Calls since Linux 5.1 have the same number on x86-64 and aarch64.
#ifndef SYS_pidfd_open
#define SYS_pidfd_open 434
#endif
#ifndef SYS_close_range
#define SYS_close_range 436
#endif
#ifndef SYS_epoll_pwait2
#define SYS_epoll_pwait2 441
#endif

#if !__GLIBC_PREREQ(2, 34)
/// Allocates nothing, since it runs between clone and exec.
inline void closefrom(int first) {
    if (syscall(SYS_close_range, first, ~0U, 0) == 0) return;
    // This also frees a descriptor for the listing.
    close(first);
    const int listing = open("/proc/self/fd", O_RDONLY | O_DIRECTORY);
    if (listing < 0) {
        for (long fd = sysconf(_SC_OPEN_MAX) - 1; fd > first; --fd)
            close(static_cast<int>(fd));
        return;
    }
    alignas(dirent64) char block[4096];
    for (long size = 0; (size = syscall(SYS_getdents64, listing, block, sizeof block)) > 0;) {
        for (long at = 0; at < size;) {
            const auto* entry = reinterpret_cast<const dirent64*>(block + at);
            at += entry->d_reclen;
            int fd = 0;
            for (const char* digit = entry->d_name; *digit >= '0' && *digit <= '9'; ++digit)
                fd = fd * 10 + (*digit - '0');
            if (fd > first && fd != listing) close(fd);
        }
    }
    close(listing);
}
#endif
