// Uses the corners of ITT: an event without an end, a task named by its function, and a pause of offload devices.
#include "spin.h"

#include <ittnotify.h>

OWN_FRAME void render(void) { BURN(300); }

int main(void) {
    __itt_domain *domain = __itt_domain_create("game");
    __itt_event tick = __itt_event_create("tick", 4), load = __itt_event_create("load", 4);
    __itt_pause_scoped(__itt_collection_scope_offload);
    __itt_event_start(tick), __itt_event_start(load);
    __itt_task_begin_fn(domain, __itt_null, __itt_null, (void *)render);
    render();
    __itt_task_end(domain);
    __itt_event_end(load), __itt_event_start(tick);
}
