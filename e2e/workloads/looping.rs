//! Tokio tasks that tick for a while. The first argument says what they do at each tick: `sleep` and `compute` block
//! their worker, and `awaits` and `busy` do not. A second argument, `one`, takes the runtime that has one thread.

use std::hint::black_box;
use std::time::{Duration, Instant};

#[inline(never)]
fn back_off() {
    std::thread::sleep(Duration::from_millis(30));
}

#[inline(never)]
fn render(time: Duration) {
    let began = Instant::now();
    while began.elapsed() < time {
        black_box((0..1000u64).map(black_box).sum::<u64>());
    }
}

async fn tick(mode: String) {
    let began = Instant::now();
    while began.elapsed() < Duration::from_millis(1500) {
        match mode.as_str() {
            "sleep" => back_off(),
            "compute" => render(Duration::from_millis(140)),
            "busy" => render(Duration::from_millis(1)),
            _ => drop(tokio::task::spawn_blocking(back_off).await),
        }
        if mode == "busy" {
            tokio::task::yield_now().await;
        } else {
            tokio::time::sleep(Duration::from_millis(if mode == "compute" { 200 } else { 20 })).await;
        }
    }
}

fn main() -> std::io::Result<()> {
    let mode = std::env::args().nth(1).unwrap_or_default();
    let mut builder = match std::env::args().nth(2) {
        Some(_) => tokio::runtime::Builder::new_current_thread(),
        None => tokio::runtime::Builder::new_multi_thread(),
    };
    builder.worker_threads(2).enable_all().build()?.block_on(async {
        for task in [tokio::spawn(tick(mode.clone())), tokio::spawn(tick(mode))] {
            task.await?;
        }
        Ok(())
    })
}
