// A thread asleep in each kind of wait, until the file `end` exists or the milliseconds in its argument are over.
#include "team.h"

#include <fcntl.h>
#include <netinet/in.h>
#include <poll.h>
#include <sys/stat.h>

#include <condition_variable>
#include <mutex>
#include <shared_mutex>
#include <thread>

namespace shop {
std::mutex till;
std::shared_mutex catalogue;
std::condition_variable restocked;
struct { char before[256]; std::mutex inner; } shelves;
}
static pthread_barrier_t opening;

OWN_FRAME void on_mutex() { std::lock_guard held(shop::till); }
OWN_FRAME void on_member() { std::lock_guard held(shop::shelves.inner); }
OWN_FRAME void on_rwlock() { std::shared_lock held(shop::catalogue); }
OWN_FRAME void on_barrier() { pthread_barrier_wait(&opening); }
OWN_FRAME void on_sleep() { sleep(300); }
OWN_FRAME void on_join() { std::thread(on_sleep).join(); }
OWN_FRAME void on_condvar() {
    std::mutex own;
    std::unique_lock held(own);
    shop::restocked.wait(held, [] { return false; });
}
OWN_FRAME void on_file() {
    char byte;
    mkfifo("orders", 0600);
    if (read(open("orders", O_RDWR), &byte, 1) < 0) abort();
}
OWN_FRAME void on_poll() {
    int ends[2];
    if (pipe(ends)) abort();
    pollfd wanted = {ends[0], POLLIN, 0};
    poll(&wanted, 1, -1);
}
OWN_FRAME void on_socket() {
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    sockaddr_in address = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}, {}};
    if (bind(listener, (sockaddr *)&address, sizeof address) || listen(listener, 1)) abort();
    accept(listener, nullptr, nullptr);
}

int main(int count, char **words) {
    long long end_ns = wall_ns() + (count > 1 ? atoi(words[1]) : 300000) * 1000000LL;
    pthread_barrier_init(&opening, nullptr, 2);
    shop::till.lock(), shop::catalogue.lock(), shop::shelves.inner.lock();
    for (auto wait : {on_mutex, on_member, on_rwlock, on_barrier, on_join, on_condvar, on_file, on_poll, on_socket}) std::thread(wait).detach();
    usleep(100000);
    announce();
    while (!exists("end") && wall_ns() < end_ns) usleep(20000);
    _exit(0);
}
