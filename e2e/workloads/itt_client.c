// Announces tasks, frames, a mark, a counter, a thread's name and a pause through Intel's stock stub.
#include "spin.h"

#include <ittnotify.h>

static __itt_domain *game;

static long long wall_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000LL + now.tv_nsec;
}

#define TASK(name, work)                                                             \
    do {                                                                             \
        long long began = wall_ns();                                                 \
        __itt_task_begin(game, __itt_null, __itt_null, __itt_string_handle_create(name)); \
        work;                                                                        \
        __itt_task_end(game);                                                        \
        dprintf(1, "lasted %s %lld\n", name, wall_ns() - began);                     \
    } while (0)

OWN_FRAME void move_bodies(void) { BURN(40); }
OWN_FRAME void collide(void) { BURN(20); }
OWN_FRAME void paint(void) { BURN(30); }
OWN_FRAME void decode(void) { BURN(100); }
OWN_FRAME void warm_up(void) { BURN(200); }
OWN_FRAME void step(void) {
    move_bodies();
    TASK("collisions", collide());
}

OWN_FRAME void *loader(void *unused) {
    __itt_thread_set_name("asset loader of the game");
    TASK("<script>", decode());
    return unused;
}

int main(void) {
    game = __itt_domain_create("game");
    __itt_counter bodies = __itt_counter_create("bodies", "game");
    __itt_pause();
    warm_up();
    __itt_resume();
    pthread_t thread;
    pthread_create(&thread, NULL, loader, NULL);
    pthread_join(thread, NULL);
    __itt_marker(game, __itt_null, __itt_string_handle_create("loaded"), __itt_scope_global);
    for (int frame = 0; frame < 5; frame++) {
        __itt_frame_begin_v3(game, NULL);
        __itt_counter_inc_delta(bodies, 10);
        TASK("physics", step());
        TASK("render", paint());
        __itt_frame_end_v3(game, NULL);
    }
    // An end without a beginning, and pointers that lead nowhere.
    __itt_task_end(game);
    __itt_thread_set_name((char *)8);
    __itt_counter_set_value(bodies, (void *)-1);
    __itt_counter_inc((__itt_counter)24);
    __itt_string_handle_create((char *)-1);
    return 0;
}
