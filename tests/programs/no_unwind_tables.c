/* To be compiled with no unwind tables: a stack ends here. */
void hide(void (*work)(void)) { work(); }
