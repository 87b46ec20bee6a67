import { token } from "../server/http";

/** Shown instead of the editor when it cannot start. */
export function Gate({ message, needsToken }: { message: string; needsToken: boolean }) {
  const enter = (form: FormData) => {
    if (needsToken) token.set(String(form.get("token")).trim());
    location.reload();
  };
  return (
    <form className="gate" action={enter}>
      <h1>Latentloom</h1>
      {needsToken ? (
        <label>
          {token.get() ? "That token was refused. Enter the server's token" : "Enter the server's token"}
          <input name="token" type="password" required />
        </label>
      ) : (
        <p role="alert">{message}</p>
      )}
      <button type="submit" className="primary">
        {needsToken ? "Continue" : "Try again"}
      </button>
    </form>
  );
}
