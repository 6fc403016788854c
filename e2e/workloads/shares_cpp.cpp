// Two templated methods and an inlined one, on threads of the standard library.
#include <thread>

#include "spin.h"

namespace geometry {

template <typename Number> struct Solver {
    __attribute__((always_inline)) void refine(double ms) { SPEND_AS("geometry::Solver<double>::refine", ms); }

    OWN_FRAME void solve(double ms, const char *name) {
        SPEND_AS(name, ms);
    }
};

OWN_FRAME void polish(double ms) { Solver<double>().refine(ms); }

}  // namespace geometry

int main() {
    std::thread worker([] { geometry::Solver<int>().solve(200, "geometry::Solver<int>::solve"); });
    geometry::Solver<double>().solve(120, "geometry::Solver<double>::solve");
    geometry::polish(80);
    worker.join();
}
