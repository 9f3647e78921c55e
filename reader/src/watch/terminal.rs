//! Owns the terminal and its keys. Reading goes on in another thread, so keys always answer.

use super::{Update, screen};
use crate::signals::{self, Signals};
use anyhow::{Context, Result};
use crossbeam_channel::{Receiver, Sender, TryRecvError};
use memhook_engine::query::{LineChoice, Status};
use ratatui::DefaultTerminal;
use ratatui::crossterm::event::{self, Event, KeyCode, KeyEvent, KeyModifiers};
use std::io::IsTerminal;
use std::time::Duration;

const POLL: Duration = Duration::from_millis(50);
const ENDING_SIGNALS: [i32; 4] = [libc::SIGINT, libc::SIGTERM, libc::SIGHUP, libc::SIGQUIT];

pub fn is_usable() -> bool {
    std::io::stdout().is_terminal()
        && std::io::stdin().is_terminal()
        && std::env::var_os("TERM").is_none_or(|name| name != "dumb")
}

pub enum Left {
    /// The sender of the statuses has finished, and this was its last.
    AtTheEnd(Option<Box<Update>>),
    ByKey,
    BySignal(i32),
}

/// Must be made before any other thread starts. Otherwise that thread could take a signal, and the
/// process would end with the terminal still in raw mode.
pub struct Session(Signals);

impl Session {
    pub fn prepare() -> Self {
        Self(Signals::watch(&ENDING_SIGNALS))
    }

    /// Gives the terminal back as it was, however it ends.
    pub fn show(
        self,
        name: &str,
        choice: LineChoice,
        statuses: &Receiver<Update>,
        choices: &Sender<LineChoice>,
    ) -> Result<Left> {
        let shown = ratatui::try_init()
            .and_then(|mut terminal| self.run(&mut terminal, name, choice, statuses, choices));
        _ = ratatui::try_restore();
        if let Ok(Left::BySignal(signal)) = shown {
            signals::die_of(signal);
        }
        shown.context("cannot use this terminal; try `memhook watch | cat`")
    }

    fn run(
        &self,
        terminal: &mut DefaultTerminal,
        name: &str,
        mut choice: LineChoice,
        statuses: &Receiver<Update>,
        choices: &Sender<LineChoice>,
    ) -> std::io::Result<Left> {
        let (mut status, mut is_stale) = (None::<Update>, true);
        loop {
            match statuses.try_recv() {
                Ok(newer) => {
                    (status, is_stale) = (Some(newer), true);
                    continue;
                }
                Err(TryRecvError::Disconnected) => return Ok(Left::AtTheEnd(status.map(Box::new))),
                Err(TryRecvError::Empty) => {}
            }
            if std::mem::take(&mut is_stale) {
                terminal.draw(|frame| match &status {
                    Some(status) => screen::draw(frame, status),
                    None => screen::draw_waiting(frame, name),
                })?;
            }
            if let Some(received) = self.0.wait(POLL) {
                return Ok(Left::BySignal(received.signal));
            }
            while event::poll(Duration::ZERO)? {
                is_stale = true;
                let Event::Key(key) = event::read()? else { continue };
                if is_quit(key) {
                    return Ok(Left::ByKey);
                }
                choose(&mut choice, key, status.as_ref().map(|it| &it.status));
                _ = choices.send(choice);
            }
        }
    }
}

fn is_quit(key: KeyEvent) -> bool {
    matches!(key.code, KeyCode::Char('q' | 'Q') | KeyCode::Esc)
        || (key.modifiers == KeyModifiers::CONTROL && matches!(key.code, KeyCode::Char('c' | 'd')))
}

fn choose(choice: &mut LineChoice, key: KeyEvent, status: Option<&Status>) {
    let accounts = status.map_or(&[][..], |status| &status.accounts);
    let step = match key.code {
        KeyCode::Char('p') => return choice.is_at_peak ^= true,
        _ if accounts.is_empty() => return,
        KeyCode::Down | KeyCode::Tab | KeyCode::Char('j') => 1,
        KeyCode::Up | KeyCode::BackTab | KeyCode::Char('k') => accounts.len() - 1,
        _ => return,
    };
    let position = accounts.iter().position(|account| Some(account.id) == choice.account);
    let position = position.or(status.and_then(|status| status.chosen)).unwrap_or(0);
    choice.account = Some(accounts[(position + step) % accounts.len()].id);
}
