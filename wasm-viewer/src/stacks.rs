//! Columns of stacked colours. They are painted as pixels, as a screen of tracks would take 30,000 rectangles.

use crate::palette::Colour;
use crate::scene::Stacks;

type Pixel = [u8; 4];

fn pixel(colour: Colour) -> Pixel {
    let [_, red, green, blue] = colour.rgb.to_be_bytes();
    [red, green, blue, u8::MAX]
}

impl Stacks {
    /// Fills `column` from the bottom up with the mean of these columns' shares, and returns how many pixels that took.
    fn stack(&self, shares: &[f32], column: &mut [Pixel]) -> usize {
        let layers = self.colours.len();
        let scale = column.len() as f32 / (shares.len() / layers) as f32;
        let mut sum = 0.0;
        let mut filled = 0;
        let mut largest = (0.0, 0);
        for (layer, &colour) in self.colours.iter().enumerate() {
            let share =
                if shares.len() == layers { shares[layer] } else { shares[layer..].iter().step_by(layers).sum() };
            if share <= 0.0 && layer + 1 != self.never_lost {
                continue;
            }
            sum += share;
            let top = ((sum * scale + 0.5) as usize).clamp(filled, column.len());
            column[filled..top].fill(pixel(colour));
            filled = top;
            if share > largest.0 {
                largest = (share, layer);
            }
            if layer + 1 == self.never_lost && filled == 0 && largest.0 > 0.0 {
                column[0] = pixel(self.colours[largest.1]);
                filled = 1;
            }
        }
        filled
    }

    /// The rectangle as rows of RGBA pixels, from the top.
    pub fn pixels(&self, width: usize, height: usize) -> Vec<Pixel> {
        let mut empty_row = vec![Pixel::default(); width];
        if let Some((rect, colour)) = self.backdrop {
            let place = |x: f64| (((x - self.rect.x) / self.rect.width * width as f64).round() as usize).min(width);
            empty_row[place(rect.x)..place(rect.x + rect.width)].fill(pixel(colour));
        }
        let mut pixels = empty_row.repeat(height);
        let layers = self.colours.len();
        let count = self.shares.len() / layers.max(1);
        if count == 0 || height == 0 {
            return pixels;
        }
        let mut column = vec![Pixel::default(); height];
        let mut stacked = (0..0, 0);
        for x in 0..width {
            let first = x * count / width;
            let columns = first..((x + 1) * count / width).max(first + 1);
            if columns != stacked.0 {
                let filled = self.stack(&self.shares[columns.start * layers..columns.end * layers], &mut column);
                stacked = (columns, filled);
            }
            for (y, &colour) in column[..stacked.1].iter().enumerate() {
                pixels[(height - 1 - y) * width + x] = colour;
            }
        }
        pixels
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::scene::Rect;

    /// Each row of pixels, with the number of its layer from 1, 9 for the backdrop, and 0 for nothing.
    fn picture(shares: &[f32], width: usize) -> Vec<String> {
        let colour = |rgb| Colour { rgb, alpha: 1.0 };
        let stacks = Stacks {
            rect: Rect::new(0.0, 0.0, 4.0, 4.0),
            colours: vec![colour(1), colour(2), colour(3)],
            shares: shares.to_vec(),
            never_lost: 2,
            backdrop: Some((Rect::new(0.0, 0.0, 3.0, 4.0), colour(9))),
        };
        let row = |row: &[Pixel]| row.iter().map(|pixel| pixel[2].to_string()).collect();
        stacks.pixels(width, 4).chunks(width).map(row).collect()
    }

    #[test]
    fn layers_are_stacked_and_a_little_activity_keeps_a_pixel() {
        assert_eq!(picture(&[0.25, 0.5, 0.0, 0.01, 0.02, 0.7], 4), ["9990", "2233", "2233", "1122"]);
    }

    #[test]
    fn columns_that_share_a_pixel_are_averaged_and_none_grows_beyond_the_top() {
        assert_eq!(picture(&[0.0, 0.0, 0.0, 1.0, 0.0, 0.0], 1), ["9", "9", "1", "1"]);
        assert_eq!(picture(&[7.0, f32::NAN, 1.0], 1), ["1"; 4]);
    }
}
