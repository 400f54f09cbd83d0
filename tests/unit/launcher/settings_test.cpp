#include "settings/settings.h"

#include <random>

#include "settings/site.h"
#include "testing.h"

namespace nccl_diag {
namespace {

std::string refusal_of(const std::string& text) {
    try {
        parse_settings(text);
    } catch (const SettingsError& error) {
        return error.what();
    }
    return "accepted";
}

TEST_CASE("The defaults are those of the manual") {
    const Settings settings = parse_settings("on");
    CHECK(settings.thresholds == Thresholds{.notice = 10, .grace = 60, .timeout = 1800, .may_end = true});
    CHECK(settings.dir == "nccl-diag");
    CHECK_FALSE(parse_settings("watch").thresholds.may_end);
}

TEST_CASE("A time has a unit, or is in seconds") {
    const std::pair<std::string, std::optional<Seconds>> rows[] = {
        {"90", 90}, {"90s", 90}, {"1.5S", 1.5}, {"10m", 600}, {"2h", 7200}, {" 2h ", 7200}, {"Off", {}}};
    for (const auto& [text, seconds] : rows) {
        INFO(text);
        CHECK(parse_settings("on,limit=" + text).thresholds.limit == seconds);
    }
}

TEST_CASE("Only a timeout that was asked for applies to idle ranks") {
    CHECK_FALSE(parse_settings("on").thresholds.idle_timeout);
    CHECK(parse_settings("on,timeout=30m").thresholds.idle_timeout == 1800);
    CHECK(parse_settings(to_text(parse_settings("on,timeout=30m"))).thresholds.idle_timeout == 1800);
}

TEST_CASE("A bad value is refused with the requirement and what was found") {
    const std::pair<std::string, std::string> rows[] = {
        {"", "must be off, watch or on, not ''"},
        {"yes", "not 'yes'"},
        {"notice=5", "the mode, which comes first,"},
        {"on,notice", "must be KEY=VALUE, not 'notice'"},
        {"on,notise=5", "unknown key 'notise'; the keys are notice, "},
        {"on,notice=-1", "not '-1'"},
        {"on,notice=nan", "not 'nan'"},
        {"on,notice=inf", "not 'inf'"},
        {"on,notice=1e3", "not '1e3'"},
        {"on,limit=1:30:00", "such as 90, 1.5s, 10m or 2h"},
        {"on,limit=9000h", "at most a year"},
        {"on,timeout=0", "at least 0.001 s, or off"},
        {"on,dir=", "dir must be a path"},
        {"on,ranks=mpi", "plain or torch"},
        {"on,requeue=1.5", "a whole number from 0 to 1000"},
        {"on,probe=\x1b[2J", "'\\x1b[2J'"},
        {"on,dir=" + std::string(20000, 'x'), "may have 16384 bytes"},
    };
    for (const auto& [text, message] : rows) {
        INFO(refusal_of(text));
        CHECK(contains(refusal_of(text), message));
    }
}

TEST_CASE("Case, blanks and stray commas change nothing, and the last of a key wins") {
    CHECK(parse_settings(" ON , Notice = 3, notice=5S,,Ranks=Torch,\r\n") ==
          parse_settings("on,notice=5,ranks=torch"));
}

TEST_CASE("Any settings survive their text") {
    std::mt19937 random(1);
    const std::string letters = "ab ,=\\\t\n\xc3";
    for (int round = 0; round < 500; ++round) {
        Settings settings = parse_settings(round % 2 == 0 ? "on,tune=balanced" : "watch,net=ib,timeout=off");
        settings.thresholds.notice = std::uniform_real_distribution(0.001, 1e6)(random);
        for (std::size_t count = random() % 8; count > 0; --count) {
            settings.dir.insert(random() % 2 * settings.dir.size(), 1, letters[random() % letters.size()]);
        }
        INFO(to_text(settings));
        REQUIRE(parse_settings(to_text(settings)) == settings);
    }
}

TEST_CASE("A site file reads the same however it was saved") {
    const Settings clean = parse_settings("watch,notice=20,dir=/a#b");
    for (const char* text : {"mode=watch\nnotice=20\ndir=/a#b\n", "mode=watch\nnotice=20\ndir=/a#b",
                             "\ufeffmode=watch\r\n\r\nnotice=20\r\ndir=/a#b\r\n",
                             "# Ours\rmode=watch\r\rnotice=20 # seconds\rdir=/a#b\r\n",
                             "# Ours\n  MODE = Watch  # for now\n\tNotice\t=\t20s\ndir=\"/a#b\"\n"}) {
        INFO(text);
        const Site site = parse_site_for(text, {}).site;
        CHECK(site.problems.empty());
        CHECK(site.defaults == clean);
    }
    CHECK(parse_site_for("\r\n\r\nnotice\r\n", {}).site.problems.at(0).starts_with("line 3: "));
    CHECK(contains(parse_site_for({"#\0 \0x\0", 6}, {}).site.problems.at(0), "UTF-16"));
}

TEST_CASE("The site and the user together decide a step's settings") {
    struct Row {
        std::string site;
        std::optional<std::string> request;
        std::string outcome;
    };
    const Row rows[] = {
        {"", {}, "untouched"},
        {"", "off", "untouched"},
        {"", "off,ranks=torch", "off,ranks=torch"},
        {"ranks=torch", {}, "untouched"},
        {"mode=watch\nnotice=20", {}, "watch,notice=20,asked=off"},
        {"mode=watch\nnotice=20", "on,grace=5", "on,notice=20,grace=5"},
        {"mode=on", "off", "untouched"},
        {"max_mode=watch", "on", "watch"},
        {"", "on,notice=2min", "on,notice=120"},
        {"max_mode=off", "on,ranks=torch", "off,ranks=torch"},
        {"enabled=off", "nonsense", "untouched"},
        {"enabled=off", "on,ranks=torch,notice=5", "off,ranks=torch"},
        {"enabled=off\nranks=torch", {}, "untouched"},
        {"notice=20\nmax_mod=watch", "on", "watch,notice=20"},
    };
    for (const auto& [site, request, outcome] : rows) {
        INFO(site << " with " << request.value_or("no request"));
        const auto settings = resolve_settings(parse_site_for(site, {.has_gpus = true}).site, request);
        CHECK((settings ? to_text(*settings) : "untouched") == outcome);
    }
    CHECK_THROWS_AS(resolve_settings({}, "on,syslog=on"), SettingsError);
}

TEST_CASE("A site file that is absent says nothing, and a broken one says where") {
    const TempFolder folder;
    CHECK(load_site(folder.path() + "/absent").problems.empty());
    CHECK(contains(load_site(folder.path()).problems.at(0), "cannot be read"));
    CHECK(load_site(folder.write("site", "mode=on\n\nnotice 5\n")).problems.at(0).starts_with("line 3: "));
}

}  // namespace
}  // namespace nccl_diag
