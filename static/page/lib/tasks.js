// The one table from which the page draws a task. The service makes it from the tasks' own files.

export const TASKS = await (await fetch("/tasks.json")).json();

/** Returns a task's words and traits. One that is not known yet has prompts and free replies. */
export const taskOf = (name) => (Object.hasOwn(TASKS, name) ? TASKS[name] : TASKS.reply);
