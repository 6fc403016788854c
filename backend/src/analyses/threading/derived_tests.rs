//! Wait time, wall time, blame and the critical path of small runs.

use super::testing::folded;

/// `first` works and then wakes `second`, while `bystander` does more work than either, for nothing.
const RELAY: &str = "
        0: 0-40 run produce; 40-100 condvar done
        1: 0-40 mutex gate by 0; 40-70 run consume; 70-90 sleep -; 90-100 run consume
        2: 0-80 run bystander";

#[test]
fn wait_time_is_cut_to_the_range() {
    assert_eq!(folded(RELAY, "event=wait_time"), "pthread_cond_wait 60|pthread_mutex_lock 40|usleep 20");
    assert_eq!(folded(RELAY, "event=wait_time&range=30000000-50000000"), "pthread_cond_wait 10|pthread_mutex_lock 10");
    assert_eq!(folded(RELAY, "event=wait_time&object=mutex:gate"), "pthread_mutex_lock 40");
}

#[test]
fn wall_time_is_each_threads_whole_life() {
    assert_eq!(folded(RELAY, "event=wall_time&thread=1"), "consume 40|pthread_mutex_lock 40|usleep 20");
}

#[test]
fn blame_goes_to_what_the_waker_did_meanwhile() {
    assert_eq!(folded(RELAY, "event=blame"), "produce 40");
}

#[test]
fn blame_follows_a_queue_back_to_the_holder() {
    let queue = "
            0: 0-80 run hold; 80-100 run other
            1: 0-80 mutex gate by 0; 80-85 run brief
            2: 0-85 mutex gate by 1; 85-90 run brief
            3: 0-40 run other; 40-90 mutex gate by 2; 90-95 run brief";
    assert_eq!(folded(queue, "event=blame"), "brief 15|hold 200");
}

#[test]
fn the_critical_path_leaves_out_work_that_nobody_waited_for() {
    assert_eq!(folded(RELAY, "event=critical_path"), "consume 40|produce 40|usleep 20");
}

#[test]
fn a_bar_of_the_histogram_keeps_its_moments() {
    assert_eq!(folded(RELAY, "busy-cpus=1"), "bystander 10|consume 10");
}
