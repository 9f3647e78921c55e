//! A model's estimate as text and as JSON.

mod json;
mod text;
mod view;

pub use view::View;
