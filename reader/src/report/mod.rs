//! The HTML report. The answer is plain markup; the scripts in `page/` draw the rest from data
//! that is packed into the same file. The templates escape whatever is put into them.

mod answer;
mod command;
mod data;
mod document;
mod foot;
mod ranks;

pub use document::render;
