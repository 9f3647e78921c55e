//! Draws a status on the whole terminal.

use super::{Update, words};
use crate::views::{rows, sparkline};
use memhook_common::units::{self, bytes};
use memhook_engine::query::{LiveAccount, Status};
use memhook_format::text::printable;
use ratatui::Frame;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::style::{Style, Stylize};
use ratatui::text::{Line, Text};
use ratatui::widgets::{Block, Borders, Paragraph, Row, Sparkline, Table, TableState};

const KEYS: &str = "↑↓ account   p lines now or at the peak   q quit";
const SIZE_WIDTH: u16 = 11;
const MAX_WARNINGS: usize = 2;
const MAX_FINDINGS: usize = 2;

pub fn draw_waiting(frame: &mut Frame, name: &str) {
    let message = format!("Reading {}…   q quit", printable(name));
    frame.render_widget(Paragraph::new(message), frame.area());
}

pub fn draw(frame: &mut Frame, Update { status, findings, .. }: &Update) {
    let findings = findings.iter().take(MAX_FINDINGS).flat_map(|finding| {
        let lines = finding.lines.iter().map(|line| Line::from(format!("  {}", printable(line))));
        std::iter::once(Line::from(printable(&finding.headline)).red().bold()).chain(lines)
    });
    let alarms =
        words::alarms(status).into_iter().map(|alarm| Line::from(printable(&alarm)).red().bold());
    let warnings = status.warnings.iter().take(MAX_WARNINGS);
    let warnings = warnings.map(|it| Line::from(format!("warning: {}", printable(it))).yellow());
    let title = Line::from(printable(&words::title(status))).bold();
    let head: Text = std::iter::once(title).chain(alarms).chain(findings).chain(warnings).collect();
    let account_rows = (status.accounts.len() + 2).min((frame.area().height * 2 / 5).max(3).into());
    let [head_area, accounts_area, chart_area, lines_area, keys_area] = Layout::vertical([
        Length(head.height() as u16),
        Length(account_rows as u16),
        Fill(1),
        Fill(1),
        Length(1),
    ])
    .areas(frame.area());
    frame.render_widget(head, head_area);
    frame.render_widget(Line::from(KEYS).dim(), keys_area);
    if status.accounts.is_empty() {
        return frame.render_widget("No allocation so far.", accounts_area);
    }
    draw_accounts(frame, accounts_area, status);
    if let Some(chosen) = status.chosen {
        draw_chart(frame, chart_area, status, &status.accounts[chosen]);
        draw_lines(frame, lines_area, status);
    }
}

fn section(title: &str) -> Block<'static> {
    let title = Line::from(format!("{} ", printable(title))).bold().not_dim();
    Block::new().borders(Borders::TOP).border_style(Style::new().dim()).title(title)
}

fn right(text: impl Into<String>) -> Line<'static> {
    Line::from(text.into()).right_aligned()
}

fn draw_accounts(frame: &mut Frame, area: Rect, status: &Status) {
    let label = |account: &LiveAccount| Line::from(printable(&account.label));
    let label_width = status.accounts.iter().map(|it| label(it).width()).max().unwrap_or(0);
    let widths = [label_width.clamp(7, 40) as u16, SIZE_WIDTH, SIZE_WIDTH, 10, 13];
    let chart_width =
        area.width.saturating_sub(widths.iter().map(|width| width + 1).sum::<u16>() + 2);
    let rows = status.accounts.iter().map(|account| {
        let maxima = account.curve.maxima(status.time_ns, chart_width.into());
        Row::new([
            label(account),
            right(bytes(account.current_bytes)),
            right(words::peak(account)),
            right(units::time(account.peak_time_ns)),
            right(units::count(account.allocations)),
            Line::from(sparkline(&maxima, account.peak_bytes)).cyan(),
        ])
    });
    let figures = [words::current_heading(status), "peak", "at", "allocs"].map(right);
    let table = Table::new(rows, widths.into_iter().chain([chart_width]).map(Length))
        .header(Row::new(std::iter::once(Line::from("account")).chain(figures)).dim())
        .block(section("Accounts"))
        .highlight_symbol("> ")
        .row_highlight_style(Style::new().bold());
    frame.render_stateful_widget(table, area, &mut TableState::new().with_selected(status.chosen));
}

fn draw_chart(frame: &mut Frame, area: Rect, status: &Status, account: &LiveAccount) {
    let of_capacity = account.capacity_bytes.map(|capacity| {
        format!(": {} of {}", rows::share(account.current_bytes, capacity), bytes(capacity))
    });
    let block = section(&format!("{}{}", account.label, of_capacity.unwrap_or_default()));
    let [upper, times] = Layout::vertical([Fill(1), Length(1)]).areas(block.inner(area));
    let columns = Layout::horizontal([Length(SIZE_WIDTH), Fill(1)]).spacing(1);
    let ([sizes, plot], [_, times]) = (columns.areas(upper), columns.areas(times));
    frame.render_widget(block, area);

    // The widget multiplies by its height, so it gets shares. Rounding up keeps small levels visible.
    const FULL: u64 = 1 << 16;
    let share = |level: u64| (level as f64 / account.peak_bytes.max(1) as f64 * FULL as f64) as u64;
    let least = FULL.div_ceil(u64::from(plot.height.max(1)) * 8);
    let maxima = account.curve.maxima(status.time_ns, plot.width.into()).into_iter();
    let shares = maxima.map(|level| if level == 0 { 0 } else { share(level).max(least) });
    frame.render_widget(Sparkline::default().data(shares).max(FULL).cyan(), plot);
    let [top, _, bottom] = Layout::vertical([Length(1), Fill(1), Length(1)]).areas(sizes);
    frame.render_widget(right(words::peak(account)).dim(), top);
    frame.render_widget(right("0").dim(), bottom);
    frame.render_widget(Line::from(units::time(status.from_ns)).dim(), times);
    frame.render_widget(right(units::time(status.time_ns)).dim(), times);
}

fn draw_lines(frame: &mut Frame, area: Rect, status: &Status) {
    let Some((heading, total_bytes)) = words::about_lines(status) else { return };
    let room = area.width.saturating_sub(SIZE_WIDTH + 6).into();
    let rows = status.lines.iter().map(|line| {
        let [size, share, _] = rows::figures(line, total_bytes);
        let name = printable(&rows::shown_name(&line.label));
        // The end of a path says more than its start.
        let text = match name.chars().count().saturating_sub(room) {
            0 => printable(&rows::described(line)),
            excess => std::iter::once('…').chain(name.chars().skip(excess + 1)).collect(),
        };
        Row::new([right(size), right(share), text.into()])
    });
    let table = Table::new(rows, [Length(SIZE_WIDTH), Length(4), Fill(1)]).block(section(&heading));
    frame.render_widget(table, area);
}
