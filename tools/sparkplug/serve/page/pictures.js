// Pictures that wait to go with the next message: pasted, dropped or chosen.
import { byId, element } from "./common.js";

const tray = byId("attached");

export const hasPictures = () => tray.childElementCount > 0;

export function attach(src) {
  const picture = element("img", [], { src, alt: "Remove this picture" });
  const button = element("button", [picture], { type: "button", title: "Remove" });
  button.addEventListener("click", () => button.remove());
  tray.append(button);
}

// Gives their data: URLs, and empties the tray.
export function takePictures() {
  const urls = [...tray.querySelectorAll("img")].map((each) => each.src);
  tray.replaceChildren();
  return urls;
}

const urlOf = (file) =>
  new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result);
    reader.onerror = () => reject(reader.error);
    reader.readAsDataURL(file);
  });

async function attachFiles(files) {
  for (const file of files) {
    try {
      attach(await urlOf(file));
    } catch (error) {
      byId("messages").append(element("p", [`${file.name}: ${error.message}`], { className: "fault" }));
    }
  }
}

const picturesAmong = (files) => [...files].filter((each) => each.type.startsWith("image/"));

// A spreadsheet copies its cells both as text and as a picture, and the text is what is meant.
document.addEventListener("paste", (event) => {
  const files = picturesAmong(event.clipboardData.files);
  const text = event.clipboardData.getData("text/plain").trim();
  if (files.length && (!text || files.some((each) => text.includes(each.name)))) {
    event.preventDefault();
    attachFiles(files);
  }
});

// Left to itself, the browser would open a dropped file, and the conversation would be lost.
for (const name of ["dragover", "drop"]) {
  document.addEventListener(name, (event) => {
    if (event.dataTransfer.types.includes("Files")) event.preventDefault();
    if (name === "drop") attachFiles(picturesAmong(event.dataTransfer.files));
  });
}

byId("attach").addEventListener("click", () => byId("files").click());
byId("files").addEventListener("change", (event) => {
  attachFiles([...event.target.files]);
  event.target.value = "";
});
