export class Members {
  #byHandle = new Map();

  get(handle) {
    return this.#byHandle.get(handle.toLowerCase());
  }

  saveProfile(handle, form) {
    if (!/^\w{2,20}$/.test(handle)) {
      throw new Error("a handle has 2 to 20 letters, digits or underscores");
    }
    const displayName = form.displayName.trim().slice(0, 60);
    this.#byHandle.set(handle.toLowerCase(), { handle, displayName });
  }
}
