// Turns what was dropped or chosen into one upload: a file as it is, or several as a zip. A member is [path, File].

import { downloadZip } from "../../vendor/client-zip/index.js";
import { upload } from "./api.js";

const MOST_FILES = 65535; // client-zip writes a larger count only in an archive of over 4 GB
const HIDDEN = /^.+?\/\.[^/]*(\/|$)/; // the chosen folder's own name may start with a dot

async function walk(entry) {
  if (entry.isFile) return [[entry.fullPath.slice(1), await new Promise(entry.file.bind(entry))]];
  const reader = entry.createReader();
  const members = [];
  while (true) {
    const batch = await new Promise(reader.readEntries.bind(reader));
    if (!batch.length) return members.flat();
    for (const child of batch) members.push(await walk(child));
  }
}

export const chosen = (files) => [...files].map((file) => [file.webkitRelativePath || file.name, file]);

export async function dropped(transfer) {
  const entries = [...transfer.items].map((item) => item.webkitGetAsEntry()).filter(Boolean);
  return entries.length ? (await Promise.all(entries.map(walk))).flat() : chosen(transfer.files);
}

function check(members, mostBytes) {
  if (!members.length) throw new Error("There are no files in that. Choose a file, or a folder with files in it.");
  if (members.reduce((sum, [, file]) => sum + file.size, 0) > mostBytes) {
    throw new Error(`An upload may be ${mostBytes / 2 ** 20} MiB at most. Zip the files, or use less data.`);
  }
  if (members.length > MOST_FILES) throw new Error("That is too many files for a browser. Zip them first.");
}

/** Numbers the later files of one name, as in "export (2).csv", so that a message can tell them apart. */
function distinct(members) {
  const taken = new Set();
  return members.map(([path, file]) => {
    let name = path;
    for (let number = 2; taken.has(name); number++) name = path.replace(/(\.[^./]*)?$/, ` (${number})$&`);
    taken.add(name);
    return [name, file];
  });
}

async function packed(members) {
  const [[path, first]] = members;
  if (members.length === 1 && !path.includes("/")) return [first, first.name];
  const folder = path.slice(0, path.indexOf("/") + 1);
  const isInside = folder && members.every(([other]) => other.startsWith(folder));
  const entries = members.map(([name, input]) => ({ name: isInside ? name.slice(folder.length) : name, input }));
  return [await downloadZip(entries).blob(), isInside ? `${folder.slice(0, -1)}.zip` : "files.zip"];
}

/** Uploads members, and returns the stored `file` with the `hiddenFolders`, such as .git, that stayed behind. */
export async function uploadMembers(all, mostBytes, signal) {
  const members = all.filter(([path]) => !HIDDEN.test(path));
  const hiddenFolders = new Set(all.flatMap(([path]) => path.match(HIDDEN) ?? []));
  check(members, mostBytes);
  const [content, name] = await packed(distinct(members));
  return { file: await upload(content, name, signal), hiddenFolders: [...hiddenFolders] };
}
