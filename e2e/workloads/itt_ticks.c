// Announces three marks and begins a task, which it ends once the file `end` exists.
#include "spin.h"

#include <ittnotify.h>

int main(void) {
    __itt_domain *domain = __itt_domain_create("game");
    __itt_string_handle *tick = __itt_string_handle_create("tick");
    for (int mark = 0; mark < 3; mark++) __itt_marker(domain, __itt_null, tick, __itt_scope_global);
    __itt_task_begin(domain, __itt_null, __itt_null, __itt_string_handle_create("level"));
    announce();
    while (!exists("end")) BURN(5);
    __itt_task_end(domain);
}
