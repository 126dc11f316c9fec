// Swagger UI. The document is fetched here, since it may need a token.

import { get } from "./client.js";
import { $ } from "./dom.js";

try {
  const servers = [{ url: new URL(".", location).href.slice(0, -1) }]; // a proxy may add a prefix
  const ui = SwaggerUIBundle({
    spec: { ...(await get("openapi.json")), servers },
    domNode: $("main"),
    validatorUrl: null,
    tryItOutEnabled: true,
    onComplete() {
      for (const right of ["read", "write"]) {
        if (sessionStorage.getItem(right)) ui.preauthorizeApiKey(right, sessionStorage.getItem(right));
      }
    },
  });
} catch (error) {
  $("main").textContent = error.message;
}
