export interface Preferences {
  emailEnabled: boolean;
  digest: "daily" | "weekly";
  /** Hour of the day, from 0 to 23, in the user's time zone. */
  digestHour: number;
}

const DEFAULTS: Preferences = { emailEnabled: true, digest: "daily", digestHour: 8 };

export class PreferenceStore {
  private readonly byUser = new Map<string, Preferences>();

  get(userId: string): Preferences {
    return { ...(this.byUser.get(userId) ?? DEFAULTS) };
  }

  update(userId: string, next: Preferences): Preferences {
    this.byUser.set(userId, { ...next });
    return this.get(userId);
  }
}
