// Healthy jobs in which the others wait in an all-reduce while rank 0 does some other work.
#include <fcntl.h>
#include <netinet/in.h>

#include <cmath>
#include <cstdio>

#include "world.h"

static void while_others_wait(const Options& options, void (*work)(double seconds)) {
    const World world(options);
    if (world.rank == 0) work(options.seconds);
    world.step();
    world.step();
}

static int rounds(double seconds, double each) {
    return static_cast<int>(std::ceil(seconds / each));
}

// A slow disk: hardly any CPU. The file is written over, so that a long run needs no more space.
[[gnu::noinline]] static void write_checkpoint(double seconds) {
    FILE* file = tmpfile();
    if (file == nullptr) die("cannot make a temporary file");
    const std::string shard(256 << 10, 'w');
    for (int i = 0; i < rounds(seconds, 0.1); ++i) {
        if (pwrite(fileno(file), shard.data(), shard.size(), i % 16 * shard.size()) < 0) die("write failed");
        sleep_seconds(0.1);
    }
    fclose(file);
}

// One short-lived program after another, so that no child lasts long enough to be seen twice.
[[gnu::noinline]] static void compile_kernels(double seconds) {
    for (int i = 0; i < rounds(seconds, 0.3); ++i) {
        const int compiler = in_child([] {
            dup2(open("/dev/null", O_WRONLY | O_CLOEXEC), STDOUT_FILENO);
            execl("/proc/self/exe", "compiler", "no-nccl", "--seconds", "0.3", nullptr);
            _exit(127);
        });
        if (reap(compiler) != 0) die("the compiler failed");
    }
}

[[gnu::noinline]] static void evaluate_model(double seconds) {
    compute_for(seconds);
}

[[gnu::noinline]] static void load_batch(double seconds) {
    int batches[2];
    if (pipe(batches) != 0) die("pipe failed");
    char batch = 'b';
    const auto prepare = [&] {
        compute_for(seconds);
        if (write(batches[1], &batch, 1) != 1) _exit(1);
    };
    const int workers[] = {in_child(prepare), in_child(prepare)};
    close(batches[1]);
    if (read(batches[0], &batch, 1) != 1) die("no batch came");
    for (const int worker : workers) {
        if (reap(worker) != 0) die("a loader failed");
    }
    close(batches[0]);
}

// 100 KB/s through send() and recv(), which /proc/PID/io does not count.
[[gnu::noinline]] static void download_weights(double seconds) {
    sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    auto* generic = reinterpret_cast<sockaddr*>(&address);
    socklen_t size = sizeof address;
    const int listener = socket(AF_INET, SOCK_STREAM, 0);
    if (bind(listener, generic, size) != 0 || listen(listener, 1) != 0) die("cannot listen on loopback");
    getsockname(listener, generic, &size);
    char part[10'000] = {};
    const int mirror = in_child([&] {
        const int client = accept(listener, nullptr, nullptr);
        for (int i = 0; i < rounds(seconds, 0.1); ++i) {
            if (send(client, part, sizeof part, 0) < 0) _exit(1);
            sleep_seconds(0.1);
        }
    });
    const int connection = socket(AF_INET, SOCK_STREAM, 0);
    if (connect(connection, generic, size) != 0) die("cannot connect on loopback");
    for (ssize_t received = 1; received != 0;) {
        received = recv(connection, part, sizeof part, 0);
        if (received < 0) die("the download failed");
    }
    if (reap(mirror) != 0) die("the download's server failed");
    close(connection);
    close(listener);
}

void checkpoint(const Options& options) {
    while_others_wait(options, write_checkpoint);
}
void compile(const Options& options) {
    while_others_wait(options, compile_kernels);
}
void evaluation(const Options& options) {
    while_others_wait(options, evaluate_model);
}
void data_loader(const Options& options) {
    while_others_wait(options, load_batch);
}
void download(const Options& options) {
    while_others_wait(options, download_weights);
}

// NCCL is loaded but never called. One rank computes and the others are idle.
void no_nccl(const Options& options) {
    (Job::from_environment().rank == 0 ? compute_for : sleep_seconds)(options.seconds);
}
