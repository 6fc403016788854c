//! Paints a scene onto a canvas, with every edge on a device pixel.

use wasm_bindgen::prelude::wasm_bindgen;
use wasm_bindgen::{Clamped, JsCast, JsValue};
use web_sys::{CanvasRenderingContext2d, HtmlCanvasElement};

use crate::palette::Colour;
use crate::scene::{FONT, Rect, Scene, Shape, Stacks, VisibleArea};

#[wasm_bindgen]
extern "C" {
    type ImageData;

    #[wasm_bindgen(constructor, catch)]
    fn new(pixels: Clamped<&[u8]>, width: u32) -> Result<ImageData, JsValue>;

    /// A 2D context, for the one call that takes pixels.
    type PixelTarget;

    #[wasm_bindgen(method, js_name = putImageData)]
    fn put(this: &PixelTarget, image: &ImageData, x: f64, y: f64);
}

fn paint_stacks(context: &CanvasRenderingContext2d, stacks: &Stacks, ratio: f64) {
    let Rect { x, y, width, height } = stacks.rect;
    let [left, top, right, bottom] = [x, y, x + width, y + height].map(|edge| (edge * ratio).round());
    let pixels = stacks.pixels((right - left) as usize, (bottom - top) as usize);
    // An image of no pixels is refused.
    if let Ok(image) = ImageData::new(Clamped(pixels.as_flattened()), (right - left) as u32) {
        context.unchecked_ref::<PixelTarget>().put(&image, left, top);
    }
}

/// Clears the canvas and draws the scene. `ratio` is device pixels to a CSS pixel. Returns None if the browser gives no
/// canvas to draw on.
pub fn paint(canvas: &HtmlCanvasElement, scene: &Scene, area: VisibleArea, ratio: f64) -> Option<()> {
    let width = (area.width * ratio).round() as u32;
    let height = (area.height * ratio).round() as u32;
    if (canvas.width(), canvas.height()) != (width, height) {
        canvas.set_width(width);
        canvas.set_height(height);
    }
    let context: CanvasRenderingContext2d = canvas.get_context("2d").ok()??.dyn_into().ok()?;
    context.set_transform(ratio, 0.0, 0.0, ratio, 0.0, 0.0).ok()?;
    context.clear_rect(0.0, 0.0, area.width + 1.0, area.height + 1.0);
    context.set_font(FONT);
    context.set_text_baseline("middle");
    context.set_line_width(1.5);

    let snap = |value: f64| (value * ratio).round() / ratio;
    let fill = |Rect { x, y, width, height }| {
        context.fill_rect(
            snap(x),
            snap(y),
            (snap(x + width) - snap(x)).max(1.0 / ratio),
            (snap(y + height) - snap(y)).max(1.0 / ratio),
        );
    };
    // Setting a colour is slow, so it is set only when it changes.
    let mut current = None;
    let mut fill_with = |colour: Colour| {
        if current.replace(colour) != Some(colour) {
            context.set_fill_style_str(&colour.css());
        }
    };
    for shape in &scene.shapes {
        match shape {
            Shape::Fill(rect, colour) => {
                fill_with(*colour);
                fill(*rect);
            }
            Shape::Text { x, y, text, colour } => {
                fill_with(*colour);
                context.fill_text(text, snap(*x), snap(*y)).ok()?;
            }
            Shape::Stacks(stacks) => paint_stacks(&context, stacks, ratio),
            Shape::Outline(rect, colour) => {
                context.set_stroke_style_str(&colour.css());
                context.stroke_rect(snap(rect.x) + 0.75, snap(rect.y) + 0.75, rect.width - 1.5, rect.height - 1.5);
            }
            Shape::Line(points, colour) => {
                context.set_stroke_style_str(&colour.css());
                context.begin_path();
                for &(x, y) in points {
                    context.line_to(x, y);
                }
                context.stroke();
            }
        }
    }
    Some(())
}
