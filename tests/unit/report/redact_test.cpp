#include "report/redact.h"

#include "diagnose/diagnose.h"
#include "report/wording.h"
#include "sample_jobs.h"
#include "store/saved.h"
#include "testing.h"
#include "util/secrets.h"

namespace nccl_diag {

TEST_CASE("hosts, addresses, users and paths are replaced in running text") {
    const std::pair<const char*, const char*> cases[] = {
        {"gpu01:2704:2704 [0] NCCL INFO Bootstrap: Using eth0:10.77.0.1<0>",
         "HOST1:2704:2704 [0] NCCL INFO Bootstrap: Using eth0:ADDRESS1<0>"},
        {"peer gpu01.hpc.example.edu<5000> and GPU01, but gpu02", "peer HOST1<5000> and HOST1, but HOST2"},
        {"srun: error: athena: task 2: Killed", "srun: error: HOST1: task 2: Killed"},
        {"slurmstepd-n3: *** STEP 7.0 ON n3 CANCELLED; n[1-4]",
         "slurmstepd-HOST1: *** STEP 7.0 ON HOST1 CANCELLED; HOSTS1"},
        {"10.0.0.1 ::ffff:10.0.0.1 10.0.0.11:29500 10.0.0.1.", "ADDRESS1 ADDRESS1 ADDRESS2:29500 ADDRESS1."},
        {"fe80::ba59:9f03:d4:5e2a%ib0<41> b8:59:9f:d4:5e:2a", "ADDRESS1%ib0<41> ADDRESS2"},
        {"GPU-5f1c2d3e-0a1b-4c5d-8e9f-0123456789ab", "ADDRESS1"},
        {"connect to (headnode, 29500) at tcp://headnode:29500",
         "connect to (HOST1, 29500) at tcp://HOST1:29500"},
        {"File \"/home/alice/my llm/train.py\", line 3; alice", "File \"/PATH1/train.py\", line 3; USER1"},
        {"/scratch/acme/env/lib/python3.11/site-packages/torch/nn/module.py",
         "/PATH1/lib/python3.11/site-packages/torch/nn/module.py"},
        {"--out=/data/acme/run7 '/data/acme/run7/secret.pt'", "--out=/PATH1 '/PATH1/FILE1.pt'"},
        {"s3://acme-bucket/models/big", "s3://HOST1/PATH1"},
        {"bob@login.acme.com", "USER1@HOST1"},
        {"[athena:4711] *** Process received signal", "[HOST1:4711] *** Process received signal"},
        {"SocketImpl(fd=3, addr=[athena]:4000, remote=[zeus]:4001)",
         "SocketImpl(fd=3, addr=[HOST1]:4000, remote=[HOST2]:4001)"},
        {"addresses of (athena, 1234); store zeus:29500; ip-10-9-8-7",
         "addresses of (HOST1, 1234); store HOST2:29500; HOST3"},
        {"GID 3 (0/708090AFFFF0000) fabric UUID 8f4e2a11c0de77aa.99b1c2d3e4f50617",
         "GID 3 (ADDRESS1) fabric UUID ADDRESS2"},
        {"[Errno 2] No such file or directory: 'acme shard.arrow'",
         "[Errno 2] No such file or directory: 'PATH1'"},
        {"to checkpoints/acme/step9 and /dev/shm/acme", "to PATH1 and /PATH2"},
        {"Currently logged in as: alice", "Currently logged in as: USER1"},
    };
    for (const auto& [text, expected] : cases) {
        Pseudonyms names;
        names.learn_from(text);
        CHECK(names.redacted(text) == expected);
    }
}

TEST_CASE("what a bug report needs survives redaction") {
    for (const char* text :
         {"NCCL version 2.28.9+cuda13.0, driver 550.54.15, kernel 5.15.0-91",
          "misc/socket.cc:49 NCCL WARN via NET/IB/0/GDRDMA mlx5_0:1/RoCE",
          "127.0.0.1<0> localhost:29500 ::1 busId 0000:1b:00.0 at 12:34:56",
          "via SHM/direct/direct, 9 samples/sec, fabric UUID 0.0, [train.py:88] ok",
          "/dev/shm/nccl-Xy12 /usr/lib/x86_64-linux-gnu/libnccl.so.2",
          "torch.distributed.DistBackendError in c10d::ProcessGroupNCCL at train.py:1088"}) {
        Pseudonyms names;
        names.learn_from(text);
        CHECK(names.redacted(text) == text);
    }
}

TEST_CASE("no name is left anywhere in redacted evidence, which still gives the same verdict") {
    Evidence evidence = with_rank_behind(watched_job(4), 2);
    evidence.launch.command = {"python", "train.py", "--data", "corpora/zebra"};
    for (Task& task : evidence.tasks) {
        task.node = "zebra" + std::to_string(task.id);
        task.hostname = "zebra-host" + std::to_string(task.id) + ".zebra.cluster";
        task.interfaces = {{"eth0", "10.9.8.7"}};
        Process& process = task.processes[0];
        place_at(process, {"main"});
        process.environment["NCCL_TOPO_FILE"] = "/zebra/topo.xml";
        process.log.tail = {"alice has reached 10.9.8.7 from " + task.hostname, "HF_TOKEN=zebra"};
    }
    evidence.log_evidence =
        LogEvidence{.files = {"zebra run.out"},
                    .events = {{.origin = {.host = "zebrafish"},
                                .quote = {"zebra run.out", 3, "zebrafish lost zebrafinch"},
                                .peer = "zebrafinch"}},
                    .watched = true};
    Diagnosis diagnosis = diagnose(evidence);
    diagnosis.verdict.details.push_back(
        {Detail::text, {.value = "zebra run.out:3: zebrafish lost zebrafinch"}});

    Pseudonyms names;
    learn_names(evidence, diagnosis, names);
    redact(evidence, diagnosis, names);
    const std::string saved = to_saved(evidence);
    for (const char* name : {"zebra", "alice", "10.9.8.7", "llm"}) {
        INFO(saved);
        CHECK(!contains(saved, name));
    }
    CHECK(diagnosis.verdict.culprits == std::vector<Culprit>{{2, "HOST3"}});
    CHECK(!contains(text_of(diagnosis.verdict).details.back(), "zebra"));
    CHECK(text_of(diagnose(evidence).verdict).summary == text_of(diagnosis.verdict).summary);
}

TEST_CASE("what looks like a secret is left out of a log's line") {
    const std::pair<std::string, std::string> cases[] = {
        {"t --token abc --lr 3", "t --token *** --lr 3"},
        {"WANDB_API_KEY=abc AWS_SECRET_ACCESS_KEY=a/b", "WANDB_API_KEY=*** AWS_SECRET_ACCESS_KEY=***"},
        {"hf_" + std::string(30, 'Q') + ' ' + std::string(40, 'e'), "*** ***"},
        {"https://bob:abc@example.org/x?sig=abc", "https://***@example.org/x?sig=***"},
        {"t --hf-token \\\n  abc --api-key\tabc; login(token = 'abc')",
         "t --hf-token \\\n  *** --api-key\t*** login(token = ***)"},
        {"pg://me:a/b@db/x pg://me:12/b@db/x http://db/a@b", "pg://***@db/x pg://***@db/x http://db/a@b"},
        {"password:\n  abc", "password:\n  ***"},
        {"t --auth Bearer abc", "t --auth Bearer ***"},
        {"Authorization: Bearer abc", "Authorization: ***"},
        {R"({"api_key": "a b", "lr": 3})", R"({"api_key": ***, "lr": 3})"},
    };
    for (const auto& [line, expected] : cases) {
        CHECK(without_secrets(line) == expected);
    }
    CHECK(!holds_a_secret(
        "--tokenizer gpt2 --max-tokens=9 --use-auth-token --out /data/key/x Password:\nnext"));
}

}  // namespace nccl_diag
