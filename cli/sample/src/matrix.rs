//! A threaded matrix multiply, slow or fixed.
//!
//! Its inner loops use no iterators, so that their time is shown on their own lines and not in inlined library code.

use std::hint::black_box;
use std::thread;

const WORKERS: usize = 4;

/// Reads `b` down its columns, so that nearly every read misses the cache.
#[inline(never)]
fn multiply_by_columns(a: &[f64], b: &[f64], product: &mut [f64], size: usize) {
    for (a_row, product_row) in a.chunks(size).zip(product.chunks_mut(size)) {
        for (column, cell) in product_row.iter_mut().enumerate() {
            let (mut sum, mut k) = (0.0, 0);
            while k < size {
                sum += a_row[k] * b[k * size + column];
                k += 1;
            }
            *cell = sum;
        }
    }
}

/// The same sums with the inner loops swapped, so that `b` is read in the order in which it is stored.
#[inline(never)]
fn multiply_by_rows(a: &[f64], b: &[f64], product: &mut [f64], size: usize) {
    for (a_row, product_row) in a.chunks(size).zip(product.chunks_mut(size)) {
        for (&factor, b_row) in a_row.iter().zip(b.chunks(size)) {
            let mut column = 0;
            while column < size {
                product_row[column] += factor * b_row[column];
                column += 1;
            }
        }
    }
}

#[inline(never)]
fn fill(size: usize, seed: usize) -> Vec<f64> {
    (0..size * size).map(|index| ((index * seed) % 17) as f64).collect()
}

type Multiply = fn(&[f64], &[f64], &mut [f64], usize);

/// Shares the rows out among named threads, each of which does its part `rounds` times.
#[inline(never)]
fn in_parallel(multiply: Multiply, size: usize, rounds: usize) -> std::io::Result<Vec<f64>> {
    let (a, b, mut product) = (fill(size, 3), fill(size, 5), vec![0.0; size * size]);
    let part = size.div_ceil(WORKERS) * size;
    thread::scope(|scope| {
        a.chunks(part).zip(product.chunks_mut(part)).enumerate().try_for_each(|(index, (a, product))| {
            let work = || {
                for _ in 0..rounds {
                    product.fill(0.0);
                    multiply(a, black_box(&b), product, size);
                }
            };
            thread::Builder::new().name(format!("worker-{index}")).spawn_scoped(scope, work).map(drop)
        })
    })?;
    Ok(product)
}

/// The product of two matrices of `size` by `size`.
pub fn run(is_fixed: bool, size: usize, rounds: usize) -> std::io::Result<Vec<f64>> {
    in_parallel(if is_fixed { multiply_by_rows } else { multiply_by_columns }, size, rounds)
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_fix_changes_no_result() {
        assert_eq!(super::run(false, 37, 2).unwrap(), super::run(true, 37, 2).unwrap());
    }
}
